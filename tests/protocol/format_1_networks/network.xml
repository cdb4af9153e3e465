<network>
  <name>lan</name>
  <uuid>c7cdd60f-4b54-438b-a767-8d3afc4a257c</uuid>
  <forward mode='bridge'/>
  <bridge name='lxcbr0'/>
</network>
