package doctor

// The arguments that dmacvicar/libvirt's main resources take. A key is a
// resource's type, without the provider's prefix, and the blocks that lead to the
// arguments. Numbered names, such as ipconfig0, are listed without the number.

func libvirt08Arguments() vocabulary {
	return vocabulary{
		"cloudinit_disk": `id meta_data name network_config pool user_data`,
		"domain": `arch autostart boot_device cloudinit cmdline console coreos_ignition cpu description disk emulator filesystem firmware
			fw_cfg_name graphics id initrd kernel machine memory metadata name network_interface nvram qemu_agent running timeouts
			tpm type vcpu video xml`,
		"domain.boot_device":       `dev`,
		"domain.console":           `source_host source_path source_service target_port target_type type`,
		"domain.cpu":               `mode`,
		"domain.disk":              `block_device file scsi url volume_id wwn`,
		"domain.filesystem":        `accessmode readonly source target`,
		"domain.graphics":          `autoport listen_address listen_type type websocket`,
		"domain.network_interface": `addresses bridge hostname mac macvtap network_id network_name passthrough private vepa wait_for_lease`,
		"domain.nvram":             `file template`,
		"domain.tpm":               `backend_device_path backend_encryption_secret backend_persistent_state backend_type backend_version model`,
		"domain.video":             `type`,
		"domain.xml":               `xslt`,
		"network":                  `addresses autostart bridge dhcp dns dnsmasq_options domain id mode mtu name routes xml`,
		"network.dhcp":             `enabled`,
		"network.dns":              `enabled forwarders hosts local_only srvs`,
		"network.dnsmasq_options":  `options`,
		"network.routes":           `cidr gateway`,
		"network.xml":              `xslt`,
		"pool":                     `allocation available capacity id name path source target type xml`,
		"pool.source":              `device name`,
		"pool.target":              `path`,
		"pool.xml":                 `xslt`,
		"volume":                   `base_volume_id base_volume_name base_volume_pool format id name pool size source xml`,
		"volume.xml":               `xslt`,
	}
}

func libvirt09Arguments() vocabulary {
	return vocabulary{
		"cloudinit_disk": `id meta_data name network_config path size user_data`,
		"domain": `autostart bhyve_commandline block_io_tune bootloader bootloader_args clock cpu cpu_tune create current_memory
			current_memory_unit default_io_thread description destroy devices features gen_id hwuuid id id_map io_thread_i_ds
			io_threads key_wrap launch_security lxc_namespace maximum_memory maximum_memory_slots maximum_memory_unit memory
			memory_backing memory_dump_core memory_tune memory_unit metadata name numa_tune on_crash on_poweroff on_reboot os perf
			pm qemu_capabilities qemu_commandline qemu_deprecation qemu_override resource running sec_label sys_info throttle_groups
			title type update uuid vcpu vcpu_cpuset vcpu_current vcpu_placement vcpus vmware_data_center_path xen_commandline`,
		"domain.cpu": `cache check deprecated_features features match max_phys_addr migratable mode model model_fallback model_vendor_id numa
			topology vendor`,
		"domain.devices": `audios channels consoles controllers crypto disks emulator filesystems graphics hostdevs hubs inputs interfaces iommu
			leases mem_balloon memorydevs nvram panics parallels pstore redir_devs redir_filters rngs serials shmems smartcards
			sounds tpms videos vsock watchdogs`,
		"domain.devices.disks": `acpi address alias auth backend_domain backing_store block_io boot device driver encryption geometry io_tune mirror
			model product raw_io read_only serial sgio shareable snapshot source target throttle_filters transient vendor wwn`,
		"domain.devices.disks.target": `bus dev removable rotation_rate tray`,
		"domain.devices.interfaces": `acpi address alias backend backend_domain bandwidth boot coalesce down_script driver filter_ref guest ip link mac
			managed model mtu port_forward port_options rom route script source target teaming trust_guest_rx_filters tune
			virtual_port vlan wait_for_ip`,
		"domain.os": `acpi bios boot_devices boot_menu cmdline dtb firmware firmware_info init init_args init_dir init_env init_group
			init_user initrd kernel loader loader_format loader_readonly loader_secure loader_stateless loader_type nv_ram shim
			sm_bios type type_arch type_machine`,
		"network": `autostart bandwidth bridge dns dnsmasq_options domain forward id ips ipv mac metadata mtu name port_groups port_options
			routes trust_guest_rx_filters uuid virtual_port vlan`,
		"pool": `allocation allocation_unit available available_unit capacity capacity_unit create destroy features fs_commandline id
			name rbd_commandline refresh source target type uuid`,
		"volume": `allocation allocation_unit backing_store capacity capacity_unit create id key name path physical physical_unit pool
			target type`,
	}
}
