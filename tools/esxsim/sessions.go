package main

import (
	"io"
	"net/http"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

func (h *host) sessions() []types.UserSession {
	// govmomi lists them only to a session.
	asking := &simulator.Session{Registry: simulator.NewRegistry(), Map: h.registry}
	return asking.Get(*esx.ServiceContent.SessionManager).(*simulator.SessionManager).SessionList
}

// clientSessions returns the keys of all but the observers'.
func (h *host) clientSessions() (keys []string) {
	for _, session := range h.sessions() {
		if session.UserAgent != observerHeader {
			keys = append(keys, session.Key)
		}
	}
	return keys
}

func withSession(serve handler) handler {
	return func(h *host, w http.ResponseWriter, r *http.Request) {
		cookie, err := r.Cookie(soap.SessionCookieName)
		if err != nil || find(h.sessions(), func(s types.UserSession) bool { return s.Key == cookie.Value }) == nil {
			// A client that is still sending would see a broken connection instead of the status.
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		serve(h, w, r)
	}
}
