module program

go 1.24

require pulumi-salt/sdk/go v0.0.0

replace pulumi-salt/sdk/go => ../sdk/go
