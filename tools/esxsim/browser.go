package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// browser adds the details of disks to govmomi's search, and writes folders as a host does.
type browser struct{ manager }

func addBrowser(h *host) {
	h.override("HostDatastoreBrowser", &browser{h.helper("browser")})
}

func (b *browser) SearchDatastoreTask(ctx *simulator.Context, req *types.SearchDatastore_Task) soap.HasFault {
	original := ctx.Map.Get(req.This).(*simulator.HostDatastoreBrowser)
	req.SearchSpec = withDefaults(req.SearchSpec)
	task := startTask(ctx, req.This, "searchDatastore", func() (types.AnyType, types.BaseMethodFault) {
		found, fault := outcome(ctx, original.SearchDatastoreTask(ctx, req))
		if fault != nil {
			return nil, fault
		}
		folder := found.(types.HostDatastoreBrowserSearchResults)
		return b.completed(folder, req.SearchSpec), nil
	})
	return answer(types.SearchDatastore_TaskResponse{Returnval: task})
}

func (b *browser) SearchDatastoreSubFoldersTask(ctx *simulator.Context, req *types.SearchDatastoreSubFolders_Task) soap.HasFault {
	original := ctx.Map.Get(req.This).(*simulator.HostDatastoreBrowser)
	req.SearchSpec = withDefaults(req.SearchSpec)
	task := startTask(ctx, req.This, "searchDatastoreSubFolders", func() (types.AnyType, types.BaseMethodFault) {
		found, fault := outcome(ctx, original.SearchDatastoreSubFoldersTask(ctx, req))
		if fault != nil {
			return nil, fault
		}
		var all types.ArrayOfHostDatastoreBrowserSearchResults
		for _, folder := range found.(types.ArrayOfHostDatastoreBrowserSearchResults).HostDatastoreBrowserSearchResults {
			all.HostDatastoreBrowserSearchResults = append(all.HostDatastoreBrowserSearchResults, b.completed(folder, req.SearchSpec))
		}
		return all, nil
	})
	return answer(types.SearchDatastoreSubFolders_TaskResponse{Returnval: task})
}

func withDefaults(spec *types.HostDatastoreBrowserSearchSpec) *types.HostDatastoreBrowserSearchSpec {
	spec = cmp.Or(spec, &types.HostDatastoreBrowserSearchSpec{})
	if spec.MatchPattern == nil {
		spec.MatchPattern = []string{"*"}
	}
	return spec
}

func (b *browser) completed(
	folder types.HostDatastoreBrowserSearchResults, spec *types.HostDatastoreBrowserSearchSpec,
) types.HostDatastoreBrowserSearchResults {
	var place object.DatastorePath
	place.FromString(folder.FolderPath)
	if place.Path = strings.Trim(place.Path, "/"); place.Path != "" {
		place.Path += "/"
	}
	folder.FolderPath = place.String()
	folder.File = slices.Clone(folder.File)
	for _, query := range spec.Query {
		diskQuery, ok := query.(*types.VmDiskFileQuery)
		if !ok {
			continue
		}
		for index, file := range folder.File {
			name := fmt.Sprintf("[%s] %s%s", place.Datastore, place.Path, file.GetFileInfo().Path)
			if capacity, fault := b.host.capacityOf(name); fault == nil {
				disk := &types.VmDiskFileInfo{FileInfo: *file.GetFileInfo()}
				if diskQuery.Details != nil && diskQuery.Details.CapacityKb {
					disk.CapacityKb = capacity / 1024
				}
				folder.File[index] = disk
			}
		}
	}
	return folder
}
