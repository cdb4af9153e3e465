<network>
  <name>lan</name>
  <uuid>598b82dc-23ca-4c72-83fe-348ea2ecc3ec</uuid>
  <forward mode='bridge'/>
  <bridge name='lxcbr0'/>
</network>
