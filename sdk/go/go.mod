module pulumi-salt/sdk/go

go 1.24

require github.com/pulumi/pulumi/sdk/v3 v3.277.0
