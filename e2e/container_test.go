//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// newContainerLab returns a lab whose image is a container's root, and the subnet of its default network.
func newContainerLab(t *testing.T, engine string) (*lab, netip.Prefix) {
	t.Helper()
	l := newLab(t, engine, testbed.WithContainers())
	l.image = testbed.ContainerImage(t)
	return l, l.daemon.AddDefaultNetwork(t)
}

// container returns a container resource, named as its label.
func (l *lab) container(name, body string) string {
	return fmt.Sprintf("resource \"guestform_machine\" %q {\n  name = %[1]q\n  kind = \"container\"\n  image = %q\n%s\n}\n", name, l.image, body)
}

func TestContainersFromCreateToDestroy(t *testing.T) {
	t.Parallel()
	l, subnet := newContainerLab(t, "tofu")
	static := subnet.Addr().Next().Next().Next()
	l.write("%s", l.container("a", "")+l.container("b", fmt.Sprintf("networks = [{ address = \"%s/24\" }]", static)))
	l.converge().omits("could not be confirmed")
	equal(t, "inside", l.inside("a", "hostname; whoami"), "a\nroot")
	equal(t, "inside", l.inside("b", "hostname -I"), static.String())
	l.destroyLeavesOnlyBases(3)
}
