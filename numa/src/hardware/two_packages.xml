<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x5" complete_nodeset="0x5">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [0000:0000] [0000:0000] 00">
        <object type="OSDev" name="card0" osdev_type="1"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4">
      <object type="NUMANode" os_index="2" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4"/>
      <object type="PCIDev" pci_busid="0000:b3:00.1" pci_type="0200 [0000:0000] [0000:0000] 00">
        <object type="OSDev" name="eth1" osdev_type="2"/>
      </object>
    </object>
    <object type="OSDev" name="sda" osdev_type="0"/>
  </object>
</topology>
