package main

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

var executer = types.ManagedObjectReference{Type: "ReflectManagedMethodExecuter", Value: "ha-managed-method-executer"}

// esxcli serves the commands for settings that the public API does not have.
type esxcli struct {
	manager
	coredump struct {
		Enabled                   bool
		HostVNic, NetworkServerIP string
		NetworkServerPort         int
	}
	syslog struct{ DefaultNetworkRetryTimeout int }
}

// govmomi keeps its types for these messages internal. A response's element is named after its type.
type (
	RetrieveManagedMethodExecuterResponse struct {
		Returnval types.ManagedObjectReference `xml:"returnval"`
	}
	ExecuteSoapResponse struct {
		Response string        `xml:"returnval>response,omitempty"`
		Fault    *commandFault `xml:"returnval>fault,omitempty"`
	}
	commandFault struct {
		Message string `xml:"faultMsg"`
	}
	command struct {
		Moid, Method string
		Argument     []struct{ Name, Val string }
	}
)

func addEsxcli(h *host) {
	cli := &esxcli{manager: h.manager(&executer)}
	cli.syslog.DefaultNetworkRetryTimeout = 180
	h.registry.Put(cli)
}

func commandOf(request any) (asked command) {
	text, _ := json.Marshal(request)
	_ = json.Unmarshal(text, &asked)
	return asked
}

func (c *esxcli) RetrieveManagedMethodExecuter(any) soap.HasFault {
	return answer(RetrieveManagedMethodExecuterResponse{executer})
}

func (c *esxcli) ExecuteSoap(request any) soap.HasFault {
	response, err := c.run(commandOf(request))
	if err != nil {
		return answer(ExecuteSoapResponse{Fault: &commandFault{err.Error()}})
	}
	return answer(ExecuteSoapResponse{Response: response})
}

func (c *esxcli) run(asked command) (string, error) {
	name := strings.TrimPrefix(asked.Method, "vim.EsxCLI.")
	namespace := name[:max(0, strings.LastIndex(name, "."))]
	if asked.Moid != "ha-cli-handler-"+strings.ReplaceAll(namespace, ".", "-") {
		return "", fmt.Errorf("%s has no method %s", asked.Moid, asked.Method)
	}
	// Each value is an XML document of its own.
	arguments := map[string]string{}
	for _, argument := range asked.Argument {
		var value string
		if err := xml.Unmarshal([]byte(argument.Val), &value); err != nil {
			return "", fmt.Errorf("the argument %s is not XML: %w", argument.Name, err)
		}
		arguments[argument.Name] = value
	}
	succeeded := result("xsd:boolean", true)
	switch name {
	case "system.coredump.network.get":
		return result("VimEsxCLIsystemcoredumpnetworkgetCoredumpNetwork", c.coredump), nil
	case "system.coredump.network.set":
		return succeeded, c.setCoredump(arguments)
	case "system.syslog.config.get":
		return result("VimEsxCLIsystemsyslogconfiggetSyslogConfiguration", c.syslog), nil
	case "system.syslog.config.set":
		return succeeded, c.setSyslog(arguments)
	case "system.syslog.reload":
		return succeeded, nil
	}
	return "", fmt.Errorf("unknown command %s", asked.Method)
}

func result(kind string, value any) string {
	start := xml.StartElement{Name: xml.Name{Space: "urn:vim25", Local: "obj"}, Attr: []xml.Attr{
		{Name: xml.Name{Local: "xmlns:xsd"}, Value: "http://www.w3.org/2001/XMLSchema"},
		{Name: xml.Name{Local: "xmlns:xsi"}, Value: "http://www.w3.org/2001/XMLSchema-instance"},
		{Name: xml.Name{Local: "xsi:type"}, Value: kind},
	}}
	var text strings.Builder
	_ = xml.NewEncoder(&text).EncodeElement(value, start)
	return text.String()
}

func (c *esxcli) setCoredump(arguments map[string]string) error {
	if enable, given := arguments["enable"]; given {
		enabled, err := strconv.ParseBool(enable)
		switch {
		case err != nil:
			return err
		case len(arguments) > 1:
			return errors.New("enable cannot be given together with the dump parameters")
		case enabled && c.coredump.HostVNic == "":
			return errors.New("network coredump is not configured")
		}
		c.coredump.Enabled = enabled
		return nil
	}
	device, server := arguments["interfacename"], arguments["serverip"]
	if find(c.host.config().Network.Vnic, func(nic types.HostVirtualNic) bool { return nic.Device == device }) == nil {
		return fmt.Errorf("there is no interface %q", device)
	}
	if _, err := netip.ParseAddr(server); err != nil {
		return err
	}
	port, err := strconv.ParseUint(cmp.Or(arguments["serverport"], "6500"), 10, 16)
	if err == nil {
		c.coredump.HostVNic, c.coredump.NetworkServerIP, c.coredump.NetworkServerPort = device, server, int(port)
	}
	return err
}

func (c *esxcli) setSyslog(arguments map[string]string) error {
	seconds, err := strconv.ParseUint(arguments["defaulttimeout"], 10, 31)
	if err != nil || len(arguments) > 1 {
		return errors.New("the lab's host takes only defaulttimeout, in seconds")
	}
	c.syslog.DefaultNetworkRetryTimeout = int(seconds)
	return nil
}
