package main

import (
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type accessManager struct{ manager }

func addAccess(h *host) {
	h.registry.Put(&accessManager{h.manager(h.system.ConfigManager.HostAccessManager)})
}

func (h *host) locksOut(user string) bool {
	return h.config().LockdownMode != types.HostLockdownModeLockdownDisabled &&
		!slices.Contains(h.lockdownExceptions, user)
}

func (m *accessManager) Get() mo.Reference {
	return &mo.HostAccessManager{Self: m.Self, LockdownMode: m.host.config().LockdownMode}
}

func (m *accessManager) ChangeLockdownMode(req *types.ChangeLockdownMode) soap.HasFault {
	if !slices.Contains(req.Mode.Values(), req.Mode) {
		return refuse(invalid("mode"))
	}
	m.host.config().LockdownMode = req.Mode
	m.host.config().AdminDisabled = types.NewBool(req.Mode != types.HostLockdownModeLockdownDisabled)
	return answer(types.ChangeLockdownModeResponse{})
}

func (m *accessManager) QueryLockdownExceptions(*types.QueryLockdownExceptions) soap.HasFault {
	return answer(types.QueryLockdownExceptionsResponse{Returnval: m.host.lockdownExceptions})
}

func (m *accessManager) UpdateLockdownExceptions(req *types.UpdateLockdownExceptions) soap.HasFault {
	for _, user := range req.Users {
		if _, exists := m.host.passwords[user]; !exists {
			return refuse(&types.UserNotFound{Principal: user})
		}
	}
	m.host.lockdownExceptions = req.Users
	return answer(types.UpdateLockdownExceptionsResponse{})
}
