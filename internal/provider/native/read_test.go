package native

import (
	"context"
	"errors"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/machine"
)

type withoutContainers struct{ urlOnly }

func (withoutContainers) CheckContainers(context.Context) error { return errors.New("no LXC driver") }

func TestAContainerThatCannotBeSeenIsNotGone(t *testing.T) {
	var r machineResource
	r.session = &session{driver: withoutContainers{}}
	for kind, want := range map[machine.Kind]bool{machine.VM: true, machine.Container: false} {
		if gone, err := r.gone(t.Context(), machine.ErrNotFound, machineModel{Kind: text(string(kind))}); gone != want || (err == nil) != want {
			t.Errorf("a %s is gone: %t (%v)", kind, gone, err)
		}
	}
}

func TestABridgeImportedByTheFirstReleaseStaysOne(t *testing.T) {
	var r networkResource
	r.session = &session{driver: urlOnly{}}
	none := types.ListNull(types.StringType)
	config, stored := networkModel{Name: text("lan"), AllowFrom: none, Nodes: none}, networkModel{Mode: text("bridge"), AllowFrom: none, Nodes: none}
	state := r.observed(stored, machine.Network{Name: "lan", Mode: machine.Bridged, Uplink: "br0", Bridge: "br0", VLAN: 7, Running: true})
	usual, err := r.defaults(t.Context(), config)
	config.settle(state, usual)
	if err != nil || !config.Mode.Equal(stored.Mode) || !config.Uplink.Equal(state.Uplink) || !config.VLAN.Equal(state.VLAN) || !config.Bridge.Equal(state.Bridge) {
		t.Errorf("the plan turns %+v\ninto %+v (%v)", state, config, err)
	}
}
