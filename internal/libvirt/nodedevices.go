package libvirt

import (
	"context"
	"fmt"
	"slices"

	virt "github.com/digitalocean/go-libvirt"
)

// NodeInfo is a host's processors and memory.
type NodeInfo struct {
	Model     string
	MemoryKiB uint64
	// Sockets is for each NUMA node, Cores for each socket and Threads for each core.
	CPUs, NUMANodes, Sockets, Cores, Threads int
}

// NodeInfo describes the host.
func (d *Driver) NodeInfo(ctx context.Context) (NodeInfo, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return NodeInfo{}, err
	}
	model, kib, cpus, _, nodes, sockets, cores, threads, err := c.rpc.NodeGetInfo()
	if err != nil {
		return NodeInfo{}, fmt.Errorf("cannot read the processors of %s: %w", c.URL(), err)
	}
	var name []byte
	for _, letter := range model {
		if letter == 0 {
			break
		}
		name = append(name, byte(letter))
	}
	return NodeInfo{string(name), kib, int(cpus), int(nodes), int(sockets), int(cores), int(threads)}, nil
}

// NodeDevices names the host's devices that have a capability, such as "pci", or all for "".
func (d *Driver) NodeDevices(ctx context.Context, capability string) ([]string, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	var filter virt.OptString
	var names []string
	if capability != "" {
		filter = virt.OptString{capability}
	}
	count, err := c.rpc.NodeNumOfDevices(filter, 0)
	if err == nil && count > 0 {
		names, err = c.rpc.NodeListDevices(filter, count, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the devices of %s, which takes libvirt's nodedev driver: %w", c.URL(), err)
	}
	slices.Sort(names)
	return names, nil
}

// NodeDevice returns the XML of one of the host's devices.
func (d *Driver) NodeDevice(ctx context.Context, name string) (string, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	text, err := c.rpc.NodeDeviceGetXMLDesc(name, 0)
	if isCode(err, virt.ErrNoNodeDevice) {
		return "", fmt.Errorf("%s has no device %q: `virsh nodedev-list` shows those that it has", c.URL(), name)
	} else if err != nil {
		return "", fmt.Errorf("cannot read device %q of %s: %w", name, c.URL(), err)
	}
	return text, nil
}
