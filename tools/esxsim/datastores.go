package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

var datastoreNames = []string{"datastore1", "datastore2"}

func (h *host) makeDatastores(ctx *simulator.Context) error {
	system := h.registry.Get(*h.system.ConfigManager.DatastoreSystem).(*simulator.HostDatastoreSystem)
	for _, name := range datastoreNames {
		folder := filepath.Join(h.folder, name)
		if err := errors.Join(os.RemoveAll(folder), os.MkdirAll(folder, 0o755)); err != nil {
			return err
		}
		if fault := system.CreateLocalDatastore(ctx, &types.CreateLocalDatastore{Name: name, Path: folder}).Fault(); fault != nil {
			return soap.WrapSoapFault(fault)
		}
	}
	browser := &simulator.HostDatastoreBrowser{}
	browser.Self, browser.Datastore = h.system.DatastoreBrowser, h.system.Datastore
	h.registry.Put(browser)
	return nil
}

// locate turns "[datastore] path" into a file of this machine.
func (h *host) locate(name string) (string, types.BaseMethodFault) {
	var place object.DatastorePath
	if !place.FromString(name) {
		return "", &types.InvalidDatastorePath{DatastorePath: name}
	}
	if !slices.Contains(datastoreNames, place.Datastore) {
		return "", &types.InvalidDatastore{Name: place.Datastore}
	}
	return filepath.Join(h.folder, place.Datastore, filepath.Clean("/"+place.Path)), nil
}

func fileFault(name string, err error) types.BaseMethodFault {
	switch about := (types.FileFault{File: name}); {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrNotExist):
		return &types.FileNotFound{FileFault: about}
	case errors.Is(err, os.ErrExist):
		return &types.FileAlreadyExists{FileFault: about}
	default:
		return &about
	}
}

func (h *host) requestedFile(w http.ResponseWriter, r *http.Request) (string, bool) {
	query := r.URL.Query()
	file, fault := h.locate(fmt.Sprintf("[%s] %s", query.Get("dsName"), r.PathValue("path")))
	if datacenter := query.Get("dcPath"); fault != nil || datacenter != "" && datacenter != esx.Datacenter.Name {
		_, _ = io.Copy(io.Discard, r.Body)
		http.NotFound(w, r)
		return "", false
	}
	return file, true
}

func (h *host) download(w http.ResponseWriter, r *http.Request) {
	if file, ok := h.requestedFile(w, r); ok {
		http.ServeFile(w, r, file)
	}
}

func (h *host) upload(w http.ResponseWriter, r *http.Request) {
	file, ok := h.requestedFile(w, r)
	if !ok {
		return
	}
	if err := store(file, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func store(file string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	target, err := os.Create(file)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, content)
	return errors.Join(err, target.Close())
}
