package main

import (
	"cmp"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type snapshots struct{ manager }

func addSnapshots(h *host) {
	h.override("VirtualMachineSnapshot", &snapshots{h.helper("snapshots")})
}

func (h *host) snapshot(ref types.ManagedObjectReference) *simulator.VirtualMachineSnapshot {
	return h.registry.Get(ref).(*simulator.VirtualMachineSnapshot)
}

func nodeOf(ref types.ManagedObjectReference, tree []types.VirtualMachineSnapshotTree) *types.VirtualMachineSnapshotTree {
	for index := range tree {
		if tree[index].Snapshot == ref {
			return &tree[index]
		}
		if node := nodeOf(ref, tree[index].ChildSnapshotList); node != nil {
			return node
		}
	}
	return nil
}

// withNode faults for a snapshot that went with its parent, which govmomi leaves registered.
func (h *host) withNode(
	ctx *simulator.Context, ref types.ManagedObjectReference,
	use func(*simulator.VirtualMachine, *types.VirtualMachineSnapshotTree),
) (fault types.BaseMethodFault) {
	fault = &types.ManagedObjectNotFound{Obj: ref}
	if vm, ok := h.registry.Get(h.snapshot(ref).Vm).(*simulator.VirtualMachine); ok {
		ctx.WithLock(vm, func() {
			if vm.Snapshot == nil {
				return
			}
			if node := nodeOf(ref, vm.Snapshot.RootSnapshotList); node != nil {
				use(vm, node)
				fault = nil
			}
		})
	}
	return fault
}

func (s *snapshots) RenameSnapshot(ctx *simulator.Context, req *types.RenameSnapshot) soap.HasFault {
	fault := s.host.withNode(ctx, req.This, func(_ *simulator.VirtualMachine, node *types.VirtualMachineSnapshotTree) {
		node.Name = cmp.Or(req.Name, node.Name)
		if req.Description != "" || s.host.serving.Load().clears("description") {
			node.Description = req.Description
		}
	})
	return answerUnless(fault, types.RenameSnapshotResponse{})
}

func (s *snapshots) RevertToSnapshotTask(ctx *simulator.Context, req *types.RevertToSnapshot_Task) soap.HasFault {
	return answer(types.RevertToSnapshot_TaskResponse{Returnval: s.host.revert(ctx, req.This, req.SuppressPowerOn)})
}

func (m *machines) RevertToCurrentSnapshotTask(ctx *simulator.Context, req *types.RevertToCurrentSnapshot_Task) soap.HasFault {
	taken := m.host.machine(req.This).Snapshot
	if taken == nil || taken.CurrentSnapshot == nil {
		return refuse(&types.NotFound{})
	}
	task := m.host.revert(ctx, *taken.CurrentSnapshot, req.SuppressPowerOn)
	return answer(types.RevertToCurrentSnapshot_TaskResponse{Returnval: task})
}

func (h *host) revert(ctx *simulator.Context, ref types.ManagedObjectReference, suppressPowerOn *bool) types.ManagedObjectReference {
	snapshot := h.snapshot(ref)
	return startTask(ctx, snapshot.Vm, "revertToSnapshot", func() (types.AnyType, types.BaseMethodFault) {
		return nil, h.withNode(ctx, ref, func(vm *simulator.VirtualMachine, node *types.VirtualMachineSnapshotTree) {
			power := node.State
			if power == types.VirtualMachinePowerStatePoweredOn && isTrue(suppressPowerOn) {
				power = types.VirtualMachinePowerStateSuspended
			}
			config := clone(&snapshot.Config)
			config.Modified = time.Now()
			config.ChangeVersion = config.Modified.Format(time.RFC3339Nano)
			ctx.Update(vm, []types.PropertyChange{
				{Name: "config", Val: config},
				{Name: "snapshot.currentSnapshot", Val: ref},
				{Name: "runtime.powerState", Val: power},
				{Name: "summary.runtime.powerState", Val: power},
			})
			h.storeCapacities(vm.Config)
		})
	})
}
