package main

import (
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// virtualNicManager says which VMkernel interfaces carry which traffic.
type virtualNicManager struct{ manager }

func addVirtualNics(h *host) {
	h.offerVirtualNics()
	h.registry.Put(&virtualNicManager{h.manager(h.system.ConfigManager.VirtualNicManager)})
}

func (h *host) offerVirtualNics() {
	uses := h.config().VirtualNicManagerInfo.NetConfig
	for index := range uses {
		use := &uses[index]
		use.CandidateVnic = slices.Clone(h.config().Network.Vnic)
		for each := range use.CandidateVnic {
			use.CandidateVnic[each].Key = use.NicType + "." + use.CandidateVnic[each].Key
		}
	}
}

func (m *virtualNicManager) Get() mo.Reference {
	info := *m.host.config().VirtualNicManagerInfo
	return &mo.HostVirtualNicManager{ExtensibleManagedObject: m.ExtensibleManagedObject, Info: info}
}

func (m *virtualNicManager) use(nicType string) *types.VirtualNicManagerNetConfig {
	uses := m.host.config().VirtualNicManagerInfo.NetConfig
	return find(uses, func(use types.VirtualNicManagerNetConfig) bool { return use.NicType == nicType })
}

func (m *virtualNicManager) QueryNetConfig(req *types.QueryNetConfig) soap.HasFault {
	if use := m.use(req.NicType); use != nil {
		return answer(types.QueryNetConfigResponse{Returnval: use})
	}
	return refuse(invalid("nicType"))
}

func (m *virtualNicManager) setSelected(nicType, device string, selected bool) types.BaseMethodFault {
	use := m.use(nicType)
	if use == nil {
		return invalid("nicType")
	}
	nic := find(use.CandidateVnic, func(nic types.HostVirtualNic) bool { return nic.Device == device })
	if nic == nil {
		return invalid("device")
	}
	use.SelectedVnic = slices.DeleteFunc(use.SelectedVnic, func(key string) bool { return key == nic.Key })
	if selected {
		use.SelectedVnic = append(use.SelectedVnic, nic.Key)
	}
	return nil
}

func (m *virtualNicManager) SelectVnicForNicType(req *types.SelectVnicForNicType) soap.HasFault {
	return answerUnless(m.setSelected(req.NicType, req.Device, true), types.SelectVnicForNicTypeResponse{})
}

func (m *virtualNicManager) DeselectVnicForNicType(req *types.DeselectVnicForNicType) soap.HasFault {
	return answerUnless(m.setSelected(req.NicType, req.Device, false), types.DeselectVnicForNicTypeResponse{})
}
