module pulumi-salt/tools/esxsim

go 1.26

require (
	github.com/google/uuid v1.6.0
	github.com/vmware/govmomi v0.56.2
)

require gopkg.in/yaml.v3 v3.0.1 // indirect
