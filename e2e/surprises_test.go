//go:build linux

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestAPausedMachineStaysPaused(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.handMade()
	l.virsh("start", "legacy", "--paused")
	config := func(body string) {
		l.write("resource \"guestform_machine\" \"vm\" {\n name = \"legacy\"\n image = \"debian:13\"\n dns = []\n%s\n}", body)
	}
	config("tags = []")
	l.run("import", "guestform_machine.vm", "legacy")
	l.planIsEmpty()
	config(`tags = ["old"]`)
	l.converge()
	config("cpus = 4")
	l.refuses("It is paused", "guestform start legacy")
	equal(t, "state", l.virsh("domstate", "legacy"), "paused")
}

func TestAStalePlanRestartsNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set(small)
	l.apply()
	boot := l.boot()
	l.set(small + `tags = ["web"]`)
	l.run("plan", "-out=saved")
	l.virsh("setmaxmem", "vm", "128M", "--config")
	l.try("apply", "saved").exits(1).says("changed outside guestform", "plan again")
	equal(t, "boot", l.boot(), boot)
}

func TestAFailedBootIsNotForgotten(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	config := func(body string) {
		l.write("resource \"guestform_machine\" \"vm\" {\n name = \"vm\"\n image = %q\n%s%s\n}", l.image, small, body)
	}
	config("running = false")
	l.apply()
	config("")
	l.refuses("did not boot")
	l.refuses("was not ready after its last change", "did not boot")
	equal(t, "status", l.state("vm").Status, "")
	config(`wait_for = "none"`)
	l.converge()
}

func TestANetworkIsNotReplacedUnderARunningMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	lan := "resource \"guestform_network\" \"lan\" {\n name = \"lan\"\n cidr = \"10.75.0.0/24\"\n}\n"
	const first = `{ name = guestform_network.lan.name, address = "10.75.0.9/24" }`
	follower := l.blank("follower", "running = false\non_cloud_init_change = \"replace\"\nuser_data = \"#!/bin/sh\\nping ${guestform_machine.vm.address}\"")
	l.set(small+"networks = ["+first+"]", lan, follower)
	l.apply()
	l.try("apply", "-auto-approve", "-replace=guestform_network.lan").exits(1).says(`would cut off machine "vm"`)

	// A second NIC leaves the first one's address known.
	l.set(small+"networks = ["+first+", { name = guestform_network.lan.name }]", lan, follower)
	l.converge().says("0 added, 1 changed, 0 destroyed")
}

func TestDroppingAFragmentsNICKeepsOurs(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.daemon.AddDefaultNetwork(t)
	const fragment = `libvirt = "<devices><interface type='network'><source network='default'/></interface></devices>"` + "\n"
	l.set("running = false\n" + fragment)
	l.apply()
	l.set("running = false\nnetworks = [{}, {}]\n" + fragment)
	l.apply()
	nics := l.state("vm").Attributes.Networks
	l.set("running = false\nnetworks = [{}, {}]")
	l.converge()
	equal(t, "MACs", l.macs("vm"), nics[0].MAC+" "+nics[1].MAC)
}

func TestTheSameBytesFromElsewhereReplaceNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.exec("sh", "-c", `gzip -c "$0" > a.img.gz && cp a.img.gz mirror.img.gz`, l.image).exits(0)
	sum := strings.Fields(l.exec("sha256sum", "a.img.gz").stdout)[0]
	l.image = "./a.img.gz"
	l.set("running = false")
	l.apply()
	l.image = "${guestform_image.base.id}"
	for _, image := range [][2]string{{"./a.img.gz", sum}, {"./mirror.img.gz", "sha256:" + strings.ToUpper(sum)}} {
		l.set("running = false", fmt.Sprintf("resource \"guestform_image\" \"base\" {\n source = %q\n checksum = %q\n}", image[0], image[1]))
		l.converge().says("0 destroyed")
	}
}

func TestRerunWorksWithoutTheOldSeed(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set(small + "on_cloud_init_change = \"rerun\"\nuser_data = \"#!/bin/sh\\necho first\"")
	l.apply()
	meta := l.seed("vm", "meta-data")
	if err := os.Remove(l.daemon.HostPath(l.disk("vm", "").Source.File.File)); err != nil {
		t.Fatal(err)
	}
	l.set(small + "on_cloud_init_change = \"rerun\"\nuser_data = \"#!/bin/sh\\necho second\"")
	l.converge().says("will restart")
	equal(t, "the same instance id", l.seed("vm", "meta-data") == meta, false)
}

func TestTheSameURLOnAnotherComputerIsAnotherHost(t *testing.T) {
	t.Parallel()
	l := newLab(t, "tofu")
	l.set("running = false")
	l.apply()
	l.virsh("undefine", "vm")
	l.file("terraform.tfstate", regexp.MustCompile(`"node": ?"[^"]*"`).ReplaceAllString(l.stateText(), `"node":"laptop"`))
	l.refuses(`made on the host "laptop"`, "state rm")
}
