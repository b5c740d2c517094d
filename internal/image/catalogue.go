package image

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Entry is one release of a distribution.
type Entry struct {
	Name        string
	Aliases     []string
	Description string
	// Sources has one Origin for each architecture offered.
	Sources map[string]Origin
}

// Origin says where a publisher keeps an image and its checksum.
type Origin struct {
	// Dir is the URL of the directory that holds both.
	Dir string
	// File is the image's name, if the publisher keeps it stable.
	File string
	// Pattern is used instead of File when the name changes with each build. It
	// is a regular expression for the whole name; of the matching links in the
	// directory's index, the one with the highest numbers is taken.
	Pattern string
	// Checksums is the checksum file's name. With a Pattern, ${0} in it stands
	// for the image's name and ${1} for the first group.
	Checksums string
}

// Catalogue returns the built-in entries, each distribution's newest first.
func Catalogue() []Entry {
	return []Entry{
		debian("13", "trixie").also("debian"),
		debian("12", "bookworm"),
		ubuntu("26.10", "stonking", ""),
		ubuntu("26.04", "resolute", " LTS").also("ubuntu"),
		ubuntu("24.04", "noble", " LTS"),
		ubuntu("22.04", "jammy", " LTS"),
		almaLinux("10").also("almalinux", "alma"),
		almaLinux("9"),
		almaLinux("8"),
		rocky("10").also("rocky", "rockylinux"),
		rocky("9"),
		rocky("8"),
		fedora("45").also("fedora"),
		fedora("44"),
		centOSStream("10").also("centos-stream", "centos"),
		centOSStream("9"),
		alpine("3.24").also("alpine"),
		alpine("3.23"),
	}
}

func (e Entry) also(aliases ...string) Entry {
	e.Aliases = append(e.Aliases, aliases...)
	return e
}

// newEntry calls origin with each architecture's Debian and kernel names.
func newEntry(name, description string, origin func(arch, machine string) Origin) Entry {
	return Entry{Name: name, Description: description, Sources: map[string]Origin{
		"amd64": origin("amd64", "x86_64"),
		"arm64": origin("arm64", "aarch64"),
	}}
}

// debian uses "generic": "genericcloud" lacks the drivers for emulated
// hardware, and "nocloud", despite its name, has no cloud-init.
func debian(version, codename string) Entry {
	return newEntry("debian:"+version, fmt.Sprintf("Debian %s (%s)", version, codename), func(arch, _ string) Origin {
		return Origin{
			Dir:       "https://cloud.debian.org/images/cloud/" + codename + "/latest/",
			File:      fmt.Sprintf("debian-%s-generic-%s.qcow2", version, arch),
			Checksums: "SHA512SUMS",
		}
	}).also("debian:" + codename)
}

func ubuntu(version, codename, support string) Entry {
	return newEntry("ubuntu:"+version, fmt.Sprintf("Ubuntu %s%s (%s)", version, support, codename), func(arch, _ string) Origin {
		return Origin{
			Dir:       "https://cloud-images.ubuntu.com/releases/" + codename + "/release/",
			File:      fmt.Sprintf("ubuntu-%s-server-cloudimg-%s.img", version, arch),
			Checksums: "SHA256SUMS",
		}
	}).also("ubuntu:" + codename)
}

func almaLinux(version string) Entry {
	return newEntry("almalinux:"+version, "AlmaLinux "+version, func(_, machine string) Origin {
		return Origin{
			Dir:       fmt.Sprintf("https://repo.almalinux.org/almalinux/%s/cloud/%s/images/", version, machine),
			File:      fmt.Sprintf("AlmaLinux-%s-GenericCloud-latest.%s.qcow2", version, machine),
			Checksums: "CHECKSUM",
		}
	}).also("alma:" + version)
}

func rocky(version string) Entry {
	return newEntry("rocky:"+version, "Rocky Linux "+version, func(_, machine string) Origin {
		file := fmt.Sprintf("Rocky-%s-GenericCloud-Base.latest.%s.qcow2", version, machine)
		return Origin{
			Dir:       fmt.Sprintf("https://dl.rockylinux.org/pub/rocky/%s/images/%s/", version, machine),
			File:      file,
			Checksums: file + ".CHECKSUM",
		}
	}).also("rockylinux:" + version)
}

// fedora uses the project's own server, since the usual download address hands
// the checksum file, too, to an arbitrary mirror.
func fedora(version string) Entry {
	return newEntry("fedora:"+version, "Fedora Cloud "+version, func(_, machine string) Origin {
		return Origin{
			Dir:       fmt.Sprintf("https://dl.fedoraproject.org/pub/fedora/linux/releases/%s/Cloud/%s/images/", version, machine),
			Pattern:   fmt.Sprintf(`Fedora-Cloud-Base-Generic-(%s-[\d.]+)\.%s\.qcow2`, version, machine),
			Checksums: "Fedora-Cloud-${1}-" + machine + "-CHECKSUM",
		}
	})
}

func centOSStream(version string) Entry {
	return newEntry("centos-stream:"+version, "CentOS Stream "+version, func(_, machine string) Origin {
		file := fmt.Sprintf("CentOS-Stream-GenericCloud-%s-latest.%s.qcow2", version, machine)
		return Origin{
			Dir:       fmt.Sprintf("https://cloud.centos.org/centos/%s-stream/%s/images/", version, machine),
			File:      file,
			Checksums: file + ".SHA256SUM",
		}
	}).also("centos:" + version)
}

// alpine allows for the prefix and the firmware, which Alpine dropped from its
// file names between point releases.
func alpine(version string) Entry {
	return newEntry("alpine:"+version, "Alpine Linux "+version, func(arch, machine string) Origin {
		firmware := "bios"
		if arch == "arm64" {
			firmware = "uefi"
		}
		return Origin{
			Dir: "https://dl-cdn.alpinelinux.org/alpine/v" + version + "/releases/cloud/",
			Pattern: fmt.Sprintf(`(?:generic_)?alpine-%s\.\d+-%s-(?:%s-)?cloudinit-r\d+\.qcow2`,
				regexp.QuoteMeta(version), machine, firmware),
			Checksums: "${0}.sha512",
		}
	})
}

func (e Entry) spellings() []string {
	return append([]string{e.Name}, e.Aliases...)
}

func findEntry(catalogue []Entry, name string) (Entry, bool) {
	for _, entry := range catalogue {
		if slices.ContainsFunc(entry.spellings(), func(s string) bool { return strings.EqualFold(s, name) }) {
			return entry, true
		}
	}
	return Entry{}, false
}
