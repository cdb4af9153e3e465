package main

import (
	"cmp"
	"encoding/xml"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type autoStartManager struct{ manager }

func addAutoStart(h *host) {
	h.registry.Put(&autoStartManager{h.manager(h.system.ConfigManager.AutoStartManager)})
}

func (m *autoStartManager) Get() mo.Reference {
	return &mo.HostAutoStartManager{Self: m.Self, Config: *m.host.config().AutoStart}
}

// ReconfigureAutostart is incremental: what the spec leaves out stays.
func (m *autoStartManager) ReconfigureAutostart(req *types.ReconfigureAutostart) soap.HasFault {
	for _, entry := range req.Spec.PowerInfo {
		if m.host.registry.Get(entry.Key) == nil {
			return refuse(invalid("spec.powerInfo.key"))
		}
	}
	config := m.host.config().AutoStart
	if asked, now := req.Spec.Defaults, config.Defaults; asked != nil {
		now.Enabled = cmp.Or(asked.Enabled, now.Enabled)
		now.WaitForHeartbeat = cmp.Or(asked.WaitForHeartbeat, now.WaitForHeartbeat)
		now.StopAction = cmp.Or(asked.StopAction, now.StopAction)
		// govmomi's type cannot tell a delay of 0 from none, so that one is read from the request.
		var delays struct {
			Start *int32 `xml:"Body>ReconfigureAutostart>spec>defaults>startDelay"`
			Stop  *int32 `xml:"Body>ReconfigureAutostart>spec>defaults>stopDelay"`
		}
		_ = xml.Unmarshal(m.host.serving.Load().body, &delays)
		now.StartDelay = *cmp.Or(delays.Start, &now.StartDelay)
		now.StopDelay = *cmp.Or(delays.Stop, &now.StopDelay)
	}
	for _, entry := range req.Spec.PowerInfo {
		m.host.forgetAutoStart(entry.Key)
		if !strings.EqualFold(entry.StartAction, "none") || !strings.EqualFold(entry.StopAction, "none") {
			config.PowerInfo = append(config.PowerInfo, entry)
		}
	}
	return answer(types.ReconfigureAutostartResponse{})
}

func (h *host) forgetAutoStart(vm types.ManagedObjectReference) {
	config := h.config().AutoStart
	config.PowerInfo = slices.DeleteFunc(config.PowerInfo, func(entry types.AutoStartPowerInfo) bool { return entry.Key == vm })
}
