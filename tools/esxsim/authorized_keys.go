package main

import (
	"io"
	"net/http"
)

func (h *host) getAuthorizedKeys(w http.ResponseWriter, _ *http.Request) {
	h.turn.Lock()
	defer h.turn.Unlock()
	_, _ = w.Write(h.authorizedKeys)
}

func (h *host) putAuthorizedKeys(_ http.ResponseWriter, r *http.Request) {
	if keys, err := io.ReadAll(r.Body); err == nil {
		h.turn.Lock()
		defer h.turn.Unlock()
		h.authorizedKeys = keys
	}
}
