// Creates a machine through the Go SDK and the Automation API, and prints its id. Its argument is the image.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/pulumi/pulumi/sdk/v3/go/auto"
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
	// The reference's examples need it, and are checked offline with the modules that this build fetches.
	_ "github.com/pulumi/pulumi/sdk/v3/go/pulumi/config"

	"pulumi-salt/sdk/go/salt"
)

func program(ctx *pulumi.Context) error {
	web, err := salt.NewVirtualMachine(ctx, "web", &salt.VirtualMachineArgs{
		Host:       pulumi.String("local"),
		Vcpus:      pulumi.Int(2),
		Memory:     pulumi.String("256MiB"),
		Image:      pulumi.String(os.Args[1]),
		PowerState: salt.PowerStateStopped,
		Nics:       salt.GuestNicArray{salt.GuestNicArgs{Network: pulumi.String("default")}},
	})
	if err == nil {
		ctx.Export("id", web.ID())
	}
	return err
}

func main() {
	stack, err := auto.NewStackInlineSource(context.Background(), "test", "in-go", program)
	if err != nil {
		log.Fatal(err)
	}
	result, err := stack.Up(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Outputs["id"].Value)
}
