package main

import (
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

const anyMethod = "*"

// rule picks calls. Times 0 means every call, and Skip lets so many pass first.
type rule struct {
	Method      string
	Times, Skip int
}

type delay struct {
	rule
	Seconds float64
}

// covers leaves logging in and out to rules that name them, so that a rule for any method hits the work between.
func (r rule) covers(method string) bool {
	if r.Method == anyMethod {
		return !slices.Contains([]string{"", "RetrieveServiceContent", "Login", "Logout"}, method)
	}
	return r.Method == method
}

func decoded(w http.ResponseWriter, r *http.Request, into any) bool {
	err := json.NewDecoder(r.Body).Decode(into)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return err == nil
}

// note logs a call, and returns how long it is to be held up.
func (h *host) note(method string) time.Duration {
	h.turn.Lock()
	defer h.turn.Unlock()
	h.calls = append(h.calls, method)
	for index, d := range h.delays {
		if !d.covers(method) {
			continue
		}
		if d.Skip > 0 {
			d.Skip--
			continue
		}
		if d.Times--; d.Times == 0 {
			h.delays = slices.Delete(h.delays, index, index+1)
		}
		return time.Duration(d.Seconds * float64(time.Second))
	}
	return 0
}

func (h *host) listCalls(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(append([]string{}, h.calls...))
}

func (h *host) forgetCalls(http.ResponseWriter, *http.Request) { h.calls = nil }

func (h *host) addDelay(w http.ResponseWriter, r *http.Request) {
	if asked := new(delay); decoded(w, r, asked) {
		h.delays = append(h.delays, asked)
	}
}

func (h *host) addFault(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		rule
		Fault string
	}
	if !decoded(w, r, &asked) {
		return
	}
	var fault types.BaseMethodFault
	if kind, ok := types.TypeFunc()(asked.Fault); ok {
		fault, _ = reflect.New(kind).Interface().(types.BaseMethodFault)
	}
	if fault == nil {
		http.Error(w, "the vSphere API has no fault "+asked.Fault, http.StatusBadRequest)
		return
	}
	if denial, ok := fault.(types.BaseNoPermission); ok {
		denial.GetNoPermission().Object = &h.system.Self
		denial.GetNoPermission().PrivilegeId = "Host.Config.Settings"
	}
	h.service.AddFaultRule(&simulator.FaultInjectionRule{
		MethodName: asked.Method, ObjectType: "*", ObjectName: "*",
		InclusionPropertyFilter: func(mo.Reference) bool {
			serving := h.serving.Load()
			return !serving.isObserver && asked.covers(serving.method)
		},
		FaultType: simulator.FaultTypeCustom, Fault: fault, Message: asked.Fault + ", injected by the lab",
		MaxCount: asked.Times, SkipCount: asked.Skip, Probability: 1, Enabled: true,
	})
}

func (h *host) clearFaults(http.ResponseWriter, *http.Request) {
	h.service.ClearFaultRules()
	h.delays = nil
}

func (h *host) countSessions(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(len(h.clientSessions()))
}

func (h *host) expireSessions(http.ResponseWriter, *http.Request) {
	ctx := h.context()
	ctx.Session = &simulator.Session{}
	h.registry.SessionManager().TerminateSession(ctx, &types.TerminateSession{SessionId: h.clientSessions()})
}
