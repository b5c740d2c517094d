package doctor

// The arguments that the other providers' main resources take. A key is a
// resource's type, without the provider's prefix, and the blocks that lead to the
// arguments. Numbered names, such as ipconfig0, are listed without the number.

func bpgArguments() vocabulary {
	return vocabulary{
		"container": `clone console cpu description device_passthrough disk environment_variables features hook_script_file_id id idmap
			initialization ipv memory mount_point network_interface node_name operating_system pool_id protection start_on_boot
			started startup tags template timeout_clone timeout_create timeout_delete timeout_start timeout_update unprivileged
			vm_id wait_for_ip`,
		"container.clone":                         `datastore_id full node_name vm_id`,
		"container.console":                       `enabled tty_count type`,
		"container.cpu":                           `architecture cores limit units`,
		"container.device_passthrough":            `deny_write gid mode path uid`,
		"container.disk":                          `acl datastore_id mount_options path_in_datastore quota replicate size`,
		"container.features":                      `fuse keyctl mknod mount nesting`,
		"container.idmap":                         `container_id host_id size type`,
		"container.initialization":                `dns entrypoint hostname ip_config user_account`,
		"container.initialization.dns":            `domain server servers`,
		"container.initialization.ip_config":      `ipv`,
		"container.initialization.ip_config.ipv4": `address gateway`,
		"container.initialization.ip_config.ipv6": `address gateway`,
		"container.initialization.user_account":   `keys password`,
		"container.memory":                        `dedicated swap`,
		"container.mount_point":                   `acl backup mount_options path path_in_datastore quota read_only replicate shared size volume`,
		"container.network_interface":             `bridge enabled firewall host_managed mac_address mtu name rate_limit vlan_id`,
		"container.operating_system":              `template_file_id type`,
		"container.startup":                       `down_delay order up_delay`,
		"container.wait_for_ip":                   `ipv`,
		"download_file": `checksum checksum_algorithm content_type datastore_id decompression_algorithm file_name id node_name overwrite
			overwrite_unmanaged size upload_timeout url verify`,
		"file": `content_type datastore_id file_mode file_modification_date file_name file_size file_tag id node_name overwrite
			source_file source_raw timeout_upload upload_mode`,
		"file.source_file": `changed checksum file_name insecure min_tls path`,
		"file.source_raw":  `data file_name resize`,
		"vm": `acpi agent amd_sev audio_device bios boot_order cdrom clone cpu delete_unreferenced_disks_on_destroy description disk
			efi_disk hook_script_file_id hostpci hotplug id initialization ipv4_addresses ipv6_addresses keyboard_layout
			kvm_arguments mac_addresses machine memory migrate name network_device network_interface_names node_name numa on_boot
			operating_system pool_id protection purge_on_destroy reboot reboot_after_update rng scsi_hardware serial_device smbios
			started startup stop_on_destroy tablet_device tags template timeout_clone timeout_create timeout_migrate
			timeout_move_disk timeout_reboot timeout_shutdown_vm timeout_start_vm timeout_stop_vm tpm_state usb vga virtiofs vm_id
			watchdog`,
		"vm.agent":             `enabled timeout trim type wait_for_ip`,
		"vm.agent.wait_for_ip": `disabled ipv`,
		"vm.amd_sev":           `allow_smt kernel_hashes no_debug no_key_sharing type`,
		"vm.audio_device":      `device driver enabled`,
		"vm.cdrom":             `enabled file_id interface`,
		"vm.clone":             `datastore_id full node_name retries vm_id`,
		"vm.cpu":               `affinity architecture cores flags hotplugged limit numa sockets type units`,
		"vm.disk": `aio backup cache datastore_id discard file_format file_id import_from interface iothread path_in_datastore queues
			replicate serial size speed ssd`,
		"vm.disk.speed": `iops_read iops_read_burstable iops_write iops_write_burstable read read_burstable write write_burstable`,
		"vm.efi_disk":   `datastore_id file_format pre_enrolled_keys type`,
		"vm.hostpci":    `device id mapping mdev pcie rom_file rombar xvga`,
		"vm.initialization": `datastore_id dns file_format interface ip_config meta_data_file_id network_data_file_id type upgrade user_account
			user_data_file_id vendor_data_file_id`,
		"vm.initialization.dns":            `domain server servers`,
		"vm.initialization.ip_config":      `ipv`,
		"vm.initialization.ip_config.ipv4": `address gateway`,
		"vm.initialization.ip_config.ipv6": `address gateway`,
		"vm.initialization.user_account":   `keys password username`,
		"vm.memory":                        `dedicated floating hugepages keep_hugepages shared`,
		"vm.network_device":                `bridge disconnected enabled firewall mac_address model mtu queues rate_limit trunks vlan_id`,
		"vm.numa":                          `cpus device hostnodes memory policy`,
		"vm.operating_system":              `type`,
		"vm.rng":                           `max_bytes period source`,
		"vm.serial_device":                 `device`,
		"vm.smbios":                        `family manufacturer product serial sku uuid version`,
		"vm.startup":                       `down_delay order up_delay`,
		"vm.tpm_state":                     `datastore_id version`,
		"vm.usb":                           `host mapping usb`,
		"vm.vga":                           `clipboard memory type`,
		"vm.virtiofs":                      `cache direct_io expose_acl expose_xattr mapping`,
		"vm.watchdog":                      `action enabled model`,
	}
}

func telmateArguments() vocabulary {
	return vocabulary{
		"cloud_init_disk": `id meta_data name network_config pve_node sha size storage user_data vendor_data`,
		"lxc": `arch bwlimit clone clone_storage cmode console cores cpulimit cpuunits current_node description features force full
			hagroup hastate hookscript hostname id ignore_unpack_errors lock memory mountpoint nameserver network onboot ostemplate
			ostype password pool protection restore rootfs searchdomain ssh_public_keys start startup swap tags target_node template
			timeouts tty unique unprivileged unused vmid`,
		"lxc.features":          `fuse keyctl mknod mount nesting`,
		"lxc.mountpoint":        `acl backup file key mp quota replicate shared size slot storage volume`,
		"lxc.network":           `bridge firewall gw hwaddr id ip mtu name rate tag trunks type`,
		"lxc.rootfs":            `acl quota replicate ro shared size storage volume`,
		"lxc_disk":              `acl backup container id mountoptions mp quota replicate shared size slot storage timeouts volume`,
		"lxc_disk.mountoptions": `noatime nodev noexec nosuid`,
		"lxc_guest": `automatic_reboot automatic_reboot_severity clone cpu cpu_architecture description dns features guest_id id memory mount
			mounts name network networks os password pool power_state privileged reboot_required root_mount ssh_public_keys
			start_at_node_boot startup_shutdown swap tags target_node target_nodes template timeouts unprivileged`,
		"lxc_guest.clone":    `id linked name storage`,
		"lxc_guest.cpu":      `cores limit units`,
		"lxc_guest.dns":      `nameserver searchdomain`,
		"lxc_guest.features": `privileged unprivileged`,
		"lxc_guest.mount": `acl backup guest_path host_path option_discard option_lazy_time option_no_atime option_no_device option_no_exec
			option_no_suid quota read_only replicate size slot storage type`,
		"lxc_guest.mounts": `mp`,
		"lxc_guest.network": `bridge connected firewall id ipv4_address ipv4_dhcp ipv4_gateway ipv6_address ipv6_dhcp ipv6_gateway mac mtu name
			rate_limit slaac vlan_native`,
		"lxc_guest.networks":         `net`,
		"lxc_guest.root_mount":       `acl options quota replicate size storage`,
		"lxc_guest.startup_shutdown": `order shutdown_timeout startup_delay`,
		"lxc_guest.template":         `file storage`,
		"pool":                       `comment id poolid timeouts`,
		"storage_iso":                `checksum checksum_algorithm filename id pve_node storage timeouts url`,
		"vm_qemu": `additional_wait agent agent_timeout args automatic_reboot automatic_reboot_severity balloon bios boot bootdisk bridge
			ci_wait cicustom cipassword ciupgrade ciuser clone clone_id clone_wait cloudinit_cdrom_storage cores cpu cpu_type
			current_node default_ipv4_address default_ipv6_address define_connection_info desc description disk disk_gb disks
			efidisk force_create force_recreate_on_change_of full_clone guest_agent_ready_timeout hagroup hastate hostpci hotplug id
			ipconfig iso kvm linked_vmid mac machine memory name nameserver network nic numa onboot oncreate os_network_config
			os_type pci pcis pool power_state preprovision protection pxe qemu_os reboot_required rng scsihw searchdomain serial
			skip_ipv smbios sockets ssh_forward_ip ssh_host ssh_port ssh_private_key ssh_user sshkeys start_at_node_boot startup
			startup_shutdown storage storage_type tablet tags target_node target_nodes timeouts tpm_state unused_disk usb usbs vcpus
			vga vlan vm_state vmid`,
		"vm_qemu.cpu": `affinity cores flags limit numa sockets type units vcores`,
		"vm_qemu.disk": `aio asyncio backup cache discard disk_file emulatessd file format id iops iops_max iops_max_length iops_r_burst
			iops_r_burst_length iops_r_concurrent iops_rd iops_rd_max iops_rd_max_length iops_wr iops_wr_burst iops_wr_burst_length
			iops_wr_concurrent iops_wr_max iops_wr_max_length iothread iso linked_disk_id mbps mbps_r_burst mbps_r_concurrent
			mbps_rd mbps_rd_max mbps_wr mbps_wr_burst mbps_wr_concurrent mbps_wr_max media passthrough readonly replicate serial
			size slot ssd storage storage_type type volume wwn`,
		"vm_qemu.efidisk":          `efitype format pre_enrolled_keys storage`,
		"vm_qemu.hostpci":          `host pcie rombar`,
		"vm_qemu.network":          `bridge firewall id link_down macaddr model mtu queues rate tag`,
		"vm_qemu.pci":              `device_id id mapping_id mdev pcie primary_gpu raw_id rombar sub_device_id sub_vendor_id vendor_id`,
		"vm_qemu.rng":              `limit period source`,
		"vm_qemu.serial":           `id type`,
		"vm_qemu.smbios":           `family manufacturer product serial sku uuid version`,
		"vm_qemu.startup_shutdown": `order shutdown_timeout startup_delay`,
		"vm_qemu.tpm_state":        `storage version`,
		"vm_qemu.usb":              `device_id host id mapping_id port_id usb`,
		"vm_qemu.vga":              `memory type`,
	}
}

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
