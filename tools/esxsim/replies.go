package main

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	vimxml "github.com/vmware/govmomi/vim25/xml"
)

// reply stands for any of govmomi's response bodies. Its element is named after the type of Res.
type reply[Response any] struct {
	Res   *Response `xml:"-"`
	fault *soap.Fault
}

func (r *reply[Response]) Fault() *soap.Fault { return r.fault }

func answer[Response any](response Response) soap.HasFault {
	return &reply[Response]{Res: &response}
}

func refuse(fault types.BaseMethodFault) soap.HasFault {
	return &reply[struct{}]{fault: simulator.Fault(reflect.TypeOf(fault).Elem().Name(), fault)}
}

func answerUnless[Response any](fault types.BaseMethodFault, response Response) soap.HasFault {
	if fault != nil {
		return refuse(fault)
	}
	return answer(response)
}

func invalid(property string) types.BaseMethodFault {
	return &types.InvalidArgument{InvalidProperty: property}
}

type work = func() (types.AnyType, types.BaseMethodFault)

// startTask does the work in the background, under the target's lock.
func startTask(ctx *simulator.Context, target mo.Reference, name string, do work) types.ManagedObjectReference {
	run := func(*simulator.Task) (types.AnyType, types.BaseMethodFault) { return do() }
	return simulator.CreateTask(target, name, run).Run(ctx)
}

// outcome waits for the task that one of govmomi's own methods has started.
func outcome(ctx *simulator.Context, started soap.HasFault) (types.AnyType, types.BaseMethodFault) {
	ref := reflect.ValueOf(started).Elem().FieldByName("Res").Elem().FieldByName("Returnval")
	task := ctx.Map.Get(ref.Interface().(types.ManagedObjectReference)).(*simulator.Task)
	task.Wait()
	if task.Info.Error != nil {
		return nil, task.Info.Error.Fault
	}
	return task.Info.Result, nil
}

// clone copies deeply, by way of the wire format.
func clone[Data any](original *Data) *Data {
	text, err := vimxml.Marshal(original)
	if err != nil {
		panic(err)
	}
	decoder := vimxml.NewDecoder(bytes.NewReader(text))
	decoder.TypeFunc = types.TypeFunc()
	copied := new(Data)
	if err := decoder.Decode(copied); err != nil {
		panic(err)
	}
	return copied
}

func find[Item any](items []Item, matches func(Item) bool) *Item {
	if index := slices.IndexFunc(items, matches); index >= 0 {
		return &items[index]
	}
	return nil
}

func isTrue(flag *bool) bool { return flag != nil && *flag }
