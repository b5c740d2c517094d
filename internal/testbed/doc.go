// Package testbed gives tests real, private libvirt daemons, SSH servers and users. It is for
// tests only, and all but its tool look-ups need Linux and root.
//
// A package opts in with
//
//	func TestMain(m *testing.M) { testbed.Main(m) }
//
// which moves its tests into a sandbox: network, mount and PID namespaces with no route out, in
// which the host's libvirt is invisible. Everything in the sandbox ends with the test binary.
package testbed
