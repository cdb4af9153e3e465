package main

import (
	"cmp"
	"fmt"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
)

func disksOf(config *types.VirtualMachineConfigInfo) (disks []*types.VirtualDisk) {
	for _, device := range config.Hardware.Device {
		if disk, ok := device.(*types.VirtualDisk); ok {
			disks = append(disks, disk)
		}
	}
	return disks
}

func cardsOf(config *types.VirtualMachineConfigInfo) (cards []*types.VirtualEthernetCard) {
	for _, device := range config.Hardware.Device {
		if card, ok := device.(types.BaseVirtualEthernetCard); ok {
			cards = append(cards, card.GetVirtualEthernetCard())
		}
	}
	return cards
}

func fileOf(disk *types.VirtualDisk) string {
	if backing, ok := disk.Backing.(types.BaseVirtualDeviceFileBackingInfo); ok {
		return backing.GetVirtualDeviceFileBackingInfo().FileName
	}
	return ""
}

func portGroupOf(card *types.VirtualEthernetCard) string {
	if backing, ok := card.Backing.(*types.VirtualEthernetCardNetworkBackingInfo); ok {
		return backing.DeviceName
	}
	return ""
}

func setCapacity(disk *types.VirtualDisk, capacity int64) {
	disk.CapacityInBytes, disk.CapacityInKB = capacity, capacity/1024
}

// prepareDevices fills in what a host works out for itself, and refuses what would crash govmomi.
func (h *host) prepareDevices(spec *types.VirtualMachineConfigSpec, present object.VirtualDeviceList) types.BaseMethodFault {
	for index, each := range spec.DeviceChange {
		change := each.GetVirtualDeviceConfigSpec()
		wrong := types.InvalidDeviceSpec{DeviceIndex: int32(index)}
		var former types.BaseVirtualDevice
		if change.Operation != types.VirtualDeviceConfigSpecOperationAdd {
			if former = present.FindByKey(change.Device.GetVirtualDevice().Key); former == nil {
				return &wrong
			}
		}
		if change.Operation == types.VirtualDeviceConfigSpecOperationRemove {
			change.Device = former
			continue
		}
		switch device := change.Device.(type) {
		case *types.VirtualDisk:
			if device.Backing == nil {
				return &types.InvalidDeviceBacking{InvalidDeviceSpec: wrong}
			}
			if fault := h.prepareDisk(device, change); fault != nil {
				return fault
			}
		case types.BaseVirtualEthernetCard:
			card := device.GetVirtualEthernetCard()
			if h.registry.FindByName(portGroupOf(card), h.system.Network) == nil {
				return &types.InvalidDeviceBacking{InvalidDeviceSpec: wrong}
			}
			prepareCard(card, former)
		}
	}
	return nil
}

func (h *host) prepareDisk(disk *types.VirtualDisk, change *types.VirtualDeviceConfigSpec) types.BaseMethodFault {
	if change.FileOperation != "" {
		if fileOf(disk) == "" {
			return nil
		}
		_, fault := h.locate(fileOf(disk))
		return fault
	}
	stored, fault := h.capacityOf(fileOf(disk))
	if change.Operation == types.VirtualDeviceConfigSpecOperationAdd {
		setCapacity(disk, stored)
	} else if disk.CapacityInBytes == 0 || disk.CapacityInKB == 0 {
		setCapacity(disk, cmp.Or(disk.CapacityInBytes, disk.CapacityInKB*1024, stored))
	}
	return fault
}

func prepareCard(card *types.VirtualEthernetCard, former types.BaseVirtualDevice) {
	if before, ok := former.(types.BaseVirtualEthernetCard); ok {
		card.MacAddress = cmp.Or(card.MacAddress, before.GetVirtualEthernetCard().MacAddress)
	}
	if card.MacAddress == "" {
		// govmomi's own have 12 bits of chance.
		random := uuid.New()
		card.MacAddress = fmt.Sprintf("00:0c:29:%02x:%02x:%02x", random[0], random[1], random[2])
	}
	card.AddressType = cmp.Or(card.AddressType, string(types.VirtualEthernetCardMacTypeGenerated))
}
