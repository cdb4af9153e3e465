package main

import (
	"time"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type maintenance struct{ manager }

func addMaintenance(h *host) {
	h.override("HostSystem", &maintenance{h.helper("maintenance")})
}

// EnterMaintenanceModeTask waits until no VM runs. govmomi's runner of tasks would lock the host all that time.
func (m *maintenance) EnterMaintenanceModeTask(ctx *simulator.Context, req *types.EnterMaintenanceMode_Task) soap.HasFault {
	if m.host.system.Runtime.InMaintenanceMode {
		return refuse(&types.InvalidState{})
	}
	task := simulator.CreateTask(m.host.system, "enterMaintenanceMode", nil)
	task.Info.State, task.Info.Cancelable = types.TaskInfoStateRunning, true
	task.Self = types.ManagedObjectReference{Type: "Task", Value: "task-" + uuid.NewString()}
	task.Info.Key, task.Info.Task = task.Self.Value, task.Self
	ctx.Map.Put(task)
	go func() {
		for !m.settle(task, time.Duration(req.Timeout)*time.Second) {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	return answer(types.EnterMaintenanceMode_TaskResponse{Returnval: task.Self})
}

// settle ends the task if it can, and says whether it has ended.
func (m *maintenance) settle(task *simulator.Task, timeout time.Duration) bool {
	m.host.turn.Lock()
	defer m.host.turn.Unlock()
	if task.Info.Cancelled {
		return true
	}
	ctx, isBusy := m.host.context(), false
	m.host.eachMachine(ctx, func(vm *simulator.VirtualMachine) { isBusy = isBusy || isRunning(&vm.VirtualMachine) })
	changes := []types.PropertyChange{{Name: "info.completeTime", Val: time.Now()}}
	switch {
	case !isBusy:
		m.host.system.Runtime.InMaintenanceMode = true
		changes = append(changes, types.PropertyChange{Name: "info.state", Val: types.TaskInfoStateSuccess})
	case timeout > 0 && time.Since(task.Info.QueueTime) > timeout:
		fault := types.LocalizedMethodFault{Fault: &types.Timedout{}, LocalizedMessage: "Operation timed out."}
		changes = append(changes,
			types.PropertyChange{Name: "info.error", Val: fault},
			types.PropertyChange{Name: "info.state", Val: types.TaskInfoStateError})
	default:
		return false
	}
	ctx.Map.AtomicUpdate(ctx, task, changes)
	return true
}
