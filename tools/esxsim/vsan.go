package main

import (
	"cmp"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type vsanSystem struct{ manager }

func addVsan(h *host) {
	h.config().VsanHostConfig.HostSystem = &h.system.Self
	h.registry.Put(&vsanSystem{h.manager(h.system.ConfigManager.VsanSystem)})
}

func (s *vsanSystem) Get() mo.Reference {
	return &mo.HostVsanSystem{Self: s.Self, Config: *s.host.config().VsanHostConfig}
}

func (s *vsanSystem) UpdateVsanTask(ctx *simulator.Context, req *types.UpdateVsan_Task) soap.HasFault {
	asked, now := req.Config, s.host.config().VsanHostConfig
	now.Enabled = cmp.Or(asked.Enabled, now.Enabled)
	now.ClusterInfo = cmp.Or(asked.ClusterInfo, now.ClusterInfo)
	now.StorageInfo = cmp.Or(asked.StorageInfo, now.StorageInfo)
	now.NetworkInfo = cmp.Or(asked.NetworkInfo, now.NetworkInfo)
	now.FaultDomainInfo = cmp.Or(asked.FaultDomainInfo, now.FaultDomainInfo)
	task := startTask(ctx, s.host.system, "updateVsan", func() (types.AnyType, types.BaseMethodFault) { return nil, nil })
	return answer(types.UpdateVsan_TaskResponse{Returnval: task})
}
