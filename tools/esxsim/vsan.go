package main

import (
	"cmp"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type vsanSystem struct {
	manager
	disks []types.VsanHostDiskResult
}

func addVsan(h *host) {
	h.config().VsanHostConfig.HostSystem = &h.system.Self
	disks := []types.VsanHostDiskResult{localDisk("naa.boot", "ineligible"), localDisk("naa.blank", "eligible")}
	h.registry.Put(&vsanSystem{h.manager(h.system.ConfigManager.VsanSystem), disks})
}

func localDisk(name, state string) types.VsanHostDiskResult {
	path := "/vmfs/devices/disks/" + name
	lun := types.ScsiLun{
		HostDevice:       types.HostDevice{DeviceName: path, DeviceType: "disk"},
		Uuid:             name,
		CanonicalName:    name,
		LunType:          "disk",
		OperationalState: []string{"ok"},
	}
	capacity := types.HostDiskDimensionsLba{BlockSize: 512, Block: 1 << 31}
	return types.VsanHostDiskResult{Disk: types.HostScsiDisk{ScsiLun: lun, Capacity: capacity, DevicePath: path}, State: state}
}

func (s *vsanSystem) QueryDisksForVsan(*types.QueryDisksForVsan) soap.HasFault {
	return answer(types.QueryDisksForVsanResponse{Returnval: s.disks})
}

func (s *vsanSystem) AddDisksTask(ctx *simulator.Context, req *types.AddDisks_Task) soap.HasFault {
	for _, disk := range req.Disk {
		known := find(s.disks, func(each types.VsanHostDiskResult) bool { return each.Disk.Uuid == disk.Uuid })
		if known == nil || known.State != "eligible" {
			return refuse(invalid("disk"))
		}
		known.State = "inUse"
	}
	task := startTask(ctx, s.host.system, "addDisks", func() (types.AnyType, types.BaseMethodFault) { return nil, nil })
	return answer(types.AddDisks_TaskResponse{Returnval: task})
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
