package main

import (
	"reflect"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
)

// fetcher serves pyvmomi's reads of attributes. For one that is unset, govmomi sends another method's response.
type fetcher struct{ manager }

type FetchResponse struct{}

func addFetch(h *host) {
	h.override("PropertyCollector", &fetcher{h.helper("fetch")})
}

func (*fetcher) Fetch(ctx *simulator.Context, request any) soap.HasFault {
	// The request's type is internal to govmomi.
	original := reflect.ValueOf(ctx.Session.Get(esx.ServiceContent.PropertyCollector)).MethodByName("Fetch")
	response := original.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(request)})[0].Interface().(soap.HasFault)
	if _, isUnset := response.(*methods.RetrievePropertiesExBody); isUnset && response.Fault() == nil {
		return answer(FetchResponse{})
	}
	return response
}
