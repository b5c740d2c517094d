// Package e2e drives the built binary and a real engine against private libvirt
// daemons. Most of its machines have a blank disk, which starts at once and runs
// no operating system; those in boot_test.go run Debian with cloud-init.
package e2e
