name: in-yaml
runtime: yaml
config:
  image: {type: string}
resources:
  web:
    type: salt:VirtualMachine
    properties:
      host: local
      vcpus: 2
      memory: 256MiB
      image: ${image}
      powerState: STOPPED
      nics: [{network: default}]
outputs:
  id: ${web.id}
