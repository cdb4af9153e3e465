# The example of each resource and function, in Pulumi YAML. `make generate` has Pulumi translate it to the other
# languages, and puts them all into the schema and the reference. `import` has the ids that an import takes.

Provider:
  topic: setup.md#reaching-salt
  program: |
    config:
      saltPassword: {type: string, secret: true}
    resources:
      berlin:
        type: pulumi:providers:salt
        properties:
          apiUrl: https://salt.berlin.example.com:8000
          username: deploy
          password: ${saltPassword}
          maxImpact: REBOOT
      web:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: m1.small
          image: salt://images/debian-12.qcow2
        options:
          provider: ${berlin}

Flavor:
  topic: flavors.md
  import: {small: its name or id}
  program: |
    resources:
      small:
        type: salt:Flavor
        properties:
          vcpus: 2
          memory: 2GiB
          rootDiskSize: 20GiB
      web:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: ${small.name}
          image: salt://images/debian-12.qcow2

VirtualMachine:
  topic: virtual-machines.md
  import: {kvm1/web: "its host, and its name or id"}
  program: |
    config:
      sshKey: {type: string}
    resources:
      web:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          vcpus: 2
          memory: 4GiB
          image: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
          rootDiskSize: 20GiB
          disks:
            - {name: data, size: 100GiB}
          nics:
            - {bridge: br0, ipv4: 192.0.2.10/24, ipv4Gateway: 192.0.2.1}
          sshKeys: ["${sshKey}"]
    outputs:
      addresses: ${web.ipAddresses}

Container:
  topic: containers.md
  import: {lxc1/cache: "its host, and its name or id"}
  program: |
    resources:
      cache:
        type: salt:Container
        properties:
          host: lxc1
          memory: 512MiB
          template: download
          templateOptions: {dist: debian, release: bookworm, arch: amd64}
    outputs:
      addresses: ${cache.ipAddresses}

Snapshot:
  topic: virtual-machines.md#snapshots
  import: {kvm1/web/before-upgrade: "the host, the guest and the snapshot's name"}
  program: |
    resources:
      beforeUpgrade:
        type: salt:Snapshot
        properties:
          host: kvm1
          guest: web
          name: before-upgrade
          description: Before the upgrade to Debian 13

EsxiHost:
  topic: esxi-host.md
  import: {esx03@jump1: its host}
  program: |
    resources:
      esx03:
        type: salt:EsxiHost
        properties:
          host: esx03@jump1
          ntpServers: [ntp1.example.com, ntp2.example.com]
          services:
            ntpd: {running: true, policy: "ON"}
          portGroups:
            Servers: {virtualSwitch: vSwitch0, vlan: 20}

Volume:
  topic: volumes.md
  import:
    kvm1/data: its host, and its name or id
    kvm1/db/data: the host, guest and name of a data disk
    kvm1//srv/old.qcow2: the host and path of a disk
  program: |
    resources:
      data:
        type: salt:Volume
        properties:
          host: kvm1
          size: 200GiB
        options:
          protect: true
      db:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: m1.large
          image: salt://images/debian-12.qcow2
          disks:
            - {name: data, volume: "${data.id}"}

StoragePool:
  topic: storage.md
  import: {kvm1/default: its host or target and its name}
  program: |
    resources:
      fast:
        type: salt:StoragePool
        properties:
          host: kvm1
          type: LVM
          source: vg0
      db:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: m1.large
          image: salt://images/debian-12.qcow2
          storagePool: ${fast.name}

Network:
  topic: networks.md
  import: {kvm1/default: its host or target and its name}
  program: |
    resources:
      lan:
        type: salt:Network
        properties:
          host: kvm1
          ipv4: 10.20.0.1/24
          dnsDomain: lan.example
      web:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: m1.small
          image: salt://images/debian-12.qcow2
          nics:
            - {network: "${lan.name}", ipv4: auto}

Image:
  topic: images.md
  import: {kvm1/debian-3f2a1bc: a host that keeps it and its name}
  program: |
    resources:
      debian:
        type: salt:Image
        properties:
          target: G@roles:kvm
          source: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2
          checksum: https://cloud.debian.org/images/cloud/bookworm/latest/SHA512SUMS
      web:
        type: salt:VirtualMachine
        properties:
          host: kvm1
          flavor: m1.small
          image: ${debian.id}

State:
  topic: states.md
  import: {5b0f6a52-7d0c-4a57-9d43-0e6f3c1d2a11: the id that `pulumi-salt list --json` shows}
  program: |
    resources:
      nginx:
        type: salt:State
        properties:
          target: G@role:web
          sls: [nginx]
          batch: 25%

Pillar:
  topic: states.md#pillar
  import: {shop: its name}
  program: |
    config:
      shopPassword: {type: string, secret: true}
    resources:
      shop:
        type: salt:Pillar
        properties:
          minion: shop1
          data:
            password: ${shopPassword}

DatabaseInstance:
  topic: databases.md
  import: {shop-1a2b3c4: its name or id}
  program: |
    config:
      appPassword: {type: string, secret: true}
    resources:
      shop:
        type: salt:DatabaseInstance
        properties:
          engine: POSTGRESQL
          image: salt://images/debian-12-with-minion.qcow2
          flavor: m1.medium
          size: 50GiB
          allowedAddresses: [10.0.0.0/8]
          databases:
            - {name: orders}
          users:
            - {name: app, password: "${appPassword}", databases: [orders]}
    outputs:
      uris: ${shop.connectionUris}

Database:
  topic: databases.md#databases-and-users-on-other-minions
  import:
    db1/orders: its minion and its name
    db1/POSTGRESQL/orders: its engine too, on a minion that runs both
  program: |
    resources:
      orders:
        type: salt:Database
        properties:
          minion: db1
          name: orders

DatabaseUser:
  topic: databases.md#databases-and-users-on-other-minions
  import:
    db1/app: its minion and its name
    db1/POSTGRESQL/app: its engine too, on a minion that runs both
  program: |
    config:
      appPassword: {type: string, secret: true}
    resources:
      app:
        type: salt:DatabaseUser
        properties:
          minion: db1
          name: app
          password: ${appPassword}
          databases: [orders]

DatabaseBackup:
  topic: databases.md#backups
  import: {kvm1/before-upgrade: the host that keeps it and its name}
  program: |
    config:
      instanceId: {type: string}
    resources:
      beforeUpgrade:
        type: salt:DatabaseBackup
        properties:
          instance: ${instanceId}
          name: before-upgrade
    outputs:
      path: ${beforeUpgrade.path}

getFlavor:
  topic: flavors.md
  program: |
    variables:
      small:
        fn::invoke:
          function: salt:getFlavor
          arguments: {name: m1.small}
    outputs:
      memory: ${small.memory}

getFlavors:
  topic: flavors.md
  program: |
    variables:
      cloud:
        fn::invoke:
          function: salt:getFlavors
          arguments: {host: cloud1@jump1}
    outputs:
      flavors: ${cloud.flavors}

getHosts:
  topic: fleet.md
  program: |
    variables:
      hypervisors:
        fn::invoke:
          function: salt:getHosts
          arguments: {target: G@roles:kvm}
    outputs:
      hosts: ${hypervisors.hosts}

getGuests:
  topic: fleet.md
  program: |
    variables:
      unmanaged:
        fn::invoke:
          function: salt:getGuests
          arguments: {host: kvm1, managed: false}
    outputs:
      guests: ${unmanaged.guests}

getMinions:
  topic: fleet.md
  program: |
    variables:
      web:
        fn::invoke:
          function: salt:getMinions
          arguments: {target: web*, grains: [osfinger]}
    outputs:
      minions: ${web.minions}

query:
  topic: states.md
  program: |
    variables:
      kernels:
        fn::invoke:
          function: salt:query
          arguments: {target: web*, function: grains.get, args: [kernelrelease]}
    outputs:
      releases: ${kernels.results}
