package telmate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/proxmox"
)

const (
	noSleep  = "Nothing sleeps: each step waits for the one before it to end."
	noEffect = "It is only kept in the state, as with upstream."
)

func vmRows(r release) []row {
	return slices.Concat(commonRows(r), vmOrigin(r), vmSettings(r), cpuRows(r), cloudInitRows(r), diskRows(r), deviceRows(r), vmBehaviour(r))
}

// commonRows are those that VMs and containers have alike.
func commonRows(r release) []row {
	node := text("target_node")
	return append(only(r >= v3, text("current_node").is(output)),
		whole("vmid").is(computed).between(-1, 999_999_999),
		since(r, v3, node.required(), node).note("A change migrates the guest. One that was moved by other means stays where it is."),
		text("hastate").in(haKey).as("state"), text("hagroup").in(haKey).as("group"),
		text("tags").same().spelt(joinedBy(";"), nil),
	)
}

func vmOrigin(r release) []row {
	return slices.Concat([]row{
		text("clone").is(born | remakes).excludes("pxe"),
		flag("full_clone").or(true).is(born),
		flag("pxe").is(born).note("A VM that is no clone boots as boot says."),
		text("force_recreate_on_change_of").is(remakes),
		flag("force_create").or(false).note("A VM that is already there is never taken over: import it."),
	}, only(r >= v3,
		whole("clone_id").is(born|remakes).excludes("clone", "pxe"),
		other("target_nodes", dialect.Set(dialect.String())).excludes("target_node"),
	))
}

func vmSettings(r release) []row {
	boot, scsihw, system := text("boot").same().is(stays), text("scsihw").same().unset("lsi"), text("qemu_os").in("ostype").is(stays)
	if r < v2_9_13 {
		boot, scsihw, system = boot.or(since(r, v2_9_3, "cdn", "c")), scsihw.is(computed), system.or("l26")
	} else {
		boot, scsihw = boot.is(computed), scsihw.or("lsi")
	}
	rows := []row{
		text("name").same().is(stays),
		text("pool").in(poolKey),
		text("bios").same().or("seabios").oneOf("seabios ovmf"),
		boot.unset("cdn"), scsihw.oneOf("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"), system.unset("other"),
		// Proxmox takes no notice of it beside an order, and deletes it with each new one.
		text("bootdisk").same().is(computed | stays).when(func(vm tree) bool {
			return vm.Get("id").Text() == "" || !strings.Contains(vm.Get("boot").Text(), "order=")
		}),
		text("args").same(), text("machine").same().is(stays),
		whole("memory").in("memory").as("current").or(512),
		flag("kvm").same().or(true), flag("tablet").same().or(true), text("hotplug").same().or("network,disk,usb"),
	}
	agent, balloon := whole("agent").in("agent").as("enabled").between(0, 1), whole("balloon").same().or(0)
	desc, onboot, startup := text("desc").in("description"), flag("onboot").same(), text("startup").same()
	if r < v3 {
		return append(rows, since(r, v2_9_13, agent.or(0), agent).is(lazy), balloon.is(lazy), desc, onboot.or(r < v2_9_3).unset("0"), startup)
	}
	description := text("description").same()
	step := func(name, option string) row { return whole(name).or(-1).as(option).is(lazy).between(-1, 1<<31) }
	return append(rows, agent.or(0), balloon, flag("protection").same().or(false),
		desc.of("description").when(given("desc")).excludes("description"),
		since(r, v3_0_1rc6, description, description.or("Managed by Terraform.").unset("")).when(not(given("desc"))),
		onboot.is(lazy).of("start_at_node_boot").when(given("onboot")).excludes("start_at_node_boot"),
		flag("start_at_node_boot").in("onboot").is(lazy).when(not(given("onboot"))),
		startup.of("startup_shutdown").when(given("startup")).excludes("startup_shutdown"),
		block("startup_shutdown", step("order", "order"), step("startup_delay", "up"), step("shutdown_timeout", "down")).
			in("startup").is(implied|shown).when(not(given("startup"))),
	)
}

func cpuRows(r release) []row {
	cores, sockets, numa, vcpus := whole("cores").same().unset("1"), whole("sockets").same().unset("1"), flag("numa").same(), whole("vcpus").same().is(lazy)
	if r < v3 {
		return []row{cores.or(1), sockets.or(1), numa, vcpus.or(0), text("cpu").same().or("host").unset("kvm64")}
	}
	cores, sockets, numa = cores.is(spare), sockets.is(spare), numa.is(lazy)
	model := func(name string) row { return text(name).in("cpu").as("cputype").unset("kvm64") }
	if r < v3_0_1rc9 {
		return []row{
			cores.or(1), sockets.or(1), numa, vcpus.or(0),
			text("cpu").same().unset("kvm64").when(given("cpu")).excludes("cpu_type"),
			model("cpu_type").orElse("host").of("cpu").when(not(given("cpu"))),
		}
	}
	var flags []row
	for name := range strings.FieldsSeq("aes amd_no_ssb amd_ssbd hv_evmcs hv_tlbflush ibpb md_clear pbpe1gb pcid spec_ctrl ssbd virt_ssbd") {
		proper := strings.NewReplacer("_", "-", "pbpe", "pdpe").Replace(name)
		flags = append(flags, text(name).in("cpu").as(flagOption+proper).oneOf("on off").spelt(translated("on", "+", "off", "-")))
	}
	isFlat := func(vm tree) bool {
		return !vm.Has("cpu") && given("cores", "sockets", "numa", "vcpus", "cpu_type")(vm)
	}
	rows := []row{block("cpu",
		cores.or(1), sockets.or(1), numa.or(false), whole("vcores").in("vcpus").or(0).is(lazy), model("type").or("host").unset("kvm64"),
		text("affinity").same().or(""), whole("limit").in("cpulimit").or(0).is(lazy), whole("units").in("cpuunits").or(0).is(lazy),
		block("flags", flags...).is(implied),
	).is(implied | shown).when(not(isFlat))}
	for _, flat := range []row{cores.orElse("1"), sockets.orElse("1"), numa, vcpus, model("cpu_type").orElse("host")} {
		rows = append(rows, flat.of("cpu").is(blank).when(isFlat).excludes("cpu"))
	}
	return rows
}

func cloudInitRows(r release) []row {
	optional, inherited := since(r, v3, 0, nullable), since(r, v3, computed, nullable)
	rows := []row{
		text("ciuser").same(), text("cipassword").same().is(unread | blank).secret(),
		text("cicustom").same().is(optional).note("A change never replaces the VM."),
		text("nameserver").same().is(inherited).spelt(joinedBy(" "), nil), text("searchdomain").same().is(inherited),
		text("sshkeys").same().is(respelt).spelt(since(r, v3, keysAsWritten, keysByLine), proxmox.DecodeSSHKeys),
	}
	for i := range 16 {
		rows = append(rows, text(fmt.Sprint("ipconfig", i)).same().is(optional))
	}
	return append(rows, only(r >= v3, flag("ciupgrade").same().or(false).unset("1"))...)
}

// vmBehaviour are the rows about power, waiting and what the VM reports.
func vmBehaviour(r release) []row {
	ciWait := whole("ci_wait").or(30).note(noSleep)
	isUp := func(vm tree) bool { return !slices.Contains([]string{"stopped", "disabled"}, vm.Get("hastate").Text()) }
	rows := []row{
		flag("automatic_reboot").or(true), flag("reboot_required").is(output).note("Always false. A warning names a change that waits for a restart."),
		flag("define_connection_info").or(true),
		text("default_ipv4_address").is(output), text("ssh_host").is(output), text("ssh_port").is(output),
		text("ssh_user").note("Who `guestform ssh` logs in as, without a ciuser."), text("ssh_private_key").secret().note(noEffect),
		text("ssh_forward_ip").note("It takes the place of ssh_host in releases before 2.9, and has no effect in later ones."),
		text("os_type").note(noEffect), text("os_network_config").note(noEffect),
		whole("clone_wait").or(since(r, v2_9_0, 15, since(r, v2_9_13, 0, 10))).note(noSleep),
		whole("additional_wait").or(since(r, v2_9_0, 15, since(r, v2_9_13, 0, since(r, v2_9_14, 10, 5)))).note(noSleep),
		// A state that lacks it stays so.
		ciWait.declared(ciWait.field.Same(func(was, _ string) bool { return was == "" })),
	}
	if r < v3_0_1rc2 {
		const gone = "Upstream has not applied it since 2.6: use disk and network blocks."
		rows = append(rows,
			flag("oncreate").or(r < v3).is(born), flag("preprovision").or(true).note(noEffect),
			whole("guest_agent_ready_timeout").or(since(r, v2_9_0, 600, usualAgentWait)),
			decimal("disk_gb").unsupported(gone), text("storage").unsupported(gone), text("storage_type").unsupported(gone),
			text("nic").unsupported(gone), text("bridge").unsupported(gone), whole("vlan").or(-1).unsupported(gone), text("mac").unsupported(gone),
		)
	}
	return append(rows, only(r >= v3,
		text("vm_state").in(powerKey).oneOf("running stopped started").is(blank).of("power_state").excludes("power_state").when(func(vm tree) bool {
			return isUp(vm) && given("vm_state")(vm) && vm.Get("vm_state").Text() != "started"
		}),
		text("power_state").in(powerKey).oneOf("running stopped").orElse("running").when(func(vm tree) bool { return isUp(vm) && !given("vm_state")(vm) }),
		text("automatic_reboot_severity").or(since(r, v3_0_2rc05, "warning", "error")).oneOf("error warning"),
		whole("agent_timeout").or(since(r, v3_0_1rc8, 60, 90)).between(1, 1<<31),
		flag("skip_ipv4").or(false), flag("skip_ipv6").or(false), text("default_ipv6_address").is(output), whole("linked_vmid").is(output),
	)...)
}
