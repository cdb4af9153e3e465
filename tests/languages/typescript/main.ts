// Creates a machine through the TypeScript SDK and the Automation API, and prints its id. Its argument is the image.
import { LocalWorkspace } from "@pulumi/pulumi/automation";
import * as salt from "pulumi-salt";

async function program() {
    const web = new salt.VirtualMachine("web", {
        host: "local",
        vcpus: 2,
        memory: "256MiB",
        image: process.argv[2],
        powerState: salt.PowerState.Stopped,
        nics: [{ network: "default" }],
    });
    return { id: web.id };
}

LocalWorkspace.createStack({ stackName: "test", projectName: "in-typescript", program })
    .then((stack) => stack.up())
    .then((result) => console.log(result.outputs.id.value));
