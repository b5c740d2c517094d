// Package sim simulates the API of a Proxmox VE cluster. It keeps state and
// boots nothing. Its behaviour follows exchanges recorded from Proxmox VE 8.4
// and 9.1, and Proxmox's source where nothing was recorded.
//
// One mutex guards a cluster. Handlers and tasks hold it while they run and
// give it up only in pause and lockGuest, so those calls are the only places
// where something else can happen.
package sim

import (
	"cmp"
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// Options describe a cluster. The zero value is three nodes of version 9.
type Options struct {
	// Version is 8 or 9.
	Version int
	// Nodes defaults to pve1, pve2 and pve3.
	Nodes []Node
	// Storages defaults to local, a directory for images to import, ISOs and
	// container templates, and local-lvm, LVM-thin for disks.
	Storages []Storage
	// Scale multiplies every delay of the real thing. The default is 0.01, so
	// that a lock times out after 100 ms instead of 10 s.
	Scale float64
	// Seed decides MAC addresses and which requests a Rule with a Rate hits.
	Seed uint64
	// InventDownloads makes the download of a URL that is not on loopback
	// succeed with a blank image and any checksum. Nothing is fetched.
	InventDownloads bool
	// Observe is told of each request before its reply is sent.
	Observe func(Request)
}

// Node describes a member of the cluster.
type Node struct {
	Name string
	// Memory is in bytes and defaults to 64 GiB. MemoryUsed is what the node
	// uses without guests; each running guest adds all of its own.
	Memory, MemoryUsed int64
	// CPUs defaults to 16.
	CPUs int
	// Bridges defaults to vmbr0.
	Bridges []string
	// VLANAware is true of all its bridges or of none.
	VLANAware bool
	// Address is the IPv4 address that the node reports, in a /24 on its first
	// bridge. It defaults to 127.0.0.N, and nothing listens there.
	Address string
	// Unrouted leaves the bridges without a port or an address, and the node without a default route.
	Unrouted bool
	// NoKVM makes a VM fail to start unless it has kvm=0.
	NoKVM bool
}

type node struct {
	Node
	index int
	state NodeState
	cert  certificate
	// reported is the memory in use at the last refresh of the statistics.
	reported int64
	nodeNetwork
}

// Cluster is a simulated cluster. It is safe for concurrent use.
type Cluster struct {
	opts            Options
	routes          []route
	vmKeys, ctKeys  param.Set
	token, password string
	authority       certificate
	started         time.Time
	done            chan struct{}
	closing         sync.Once
	workers         sync.WaitGroup

	mu       sync.Mutex
	random   *rand.Rand
	nodes    []*node
	storages []*storage
	guests   map[int]*guest
	locks    map[int]chan struct{}
	tasks    []*task
	accounts
	pools      map[string]*pool
	ha         haState
	datacenter map[string]string
	stats      map[int]object
	nextStats  time.Time
	leases     map[string]int
	terminals  map[int]*terminal
	sdn        sdnState
	firewalls  map[string]Firewall
	controls
}

const (
	kib = int64(1) << 10
	mib = kib << 10
	gib = mib << 10
)

// New returns a cluster with no guests. Close it when done.
func New(opts Options) (*Cluster, error) {
	opts.Version, opts.Scale = cmp.Or(opts.Version, 9), cmp.Or(opts.Scale, 0.01)
	if opts.Version != 8 && opts.Version != 9 {
		return nil, fmt.Errorf("cannot simulate Proxmox VE %d: choose 8 or 9", opts.Version)
	}
	if opts.Scale < 0 {
		return nil, fmt.Errorf("the time scale is %g: make it positive", opts.Scale)
	}
	if len(opts.Nodes) == 0 {
		opts.Nodes = []Node{{Name: "pve1"}, {Name: "pve2"}, {Name: "pve3"}}
	}
	if len(opts.Storages) == 0 {
		opts.Storages = []Storage{
			{Name: "local", Type: Directory, Content: []string{"backup", "import", "iso", "vztmpl"}},
			{Name: "local-lvm", Type: LVMThin},
		}
	}
	secret := uuid.NewString()
	c := &Cluster{
		opts: opts, token: rootUser + "!sim=" + secret, password: crand.Text(), started: time.Now(), done: make(chan struct{}),
		vmKeys: param.Declare(opts.Version, vmWords), ctKeys: param.Declare(opts.Version, containerWords),
		random: rand.New(rand.NewPCG(opts.Seed, 1)), guests: map[int]*guest{}, locks: map[int]chan struct{}{},
		pools: map[string]*pool{}, datacenter: map[string]string{}, stats: map[int]object{}, leases: map[string]int{},
		terminals: map[int]*terminal{}, ha: newHAState(), controls: newControls(opts.Version, opts.Seed),
		sdn: newSDNState(), firewalls: map[string]Firewall{},
	}
	c.accounts = newAccounts(opts.Version, c.password, secret)
	c.routes = declareRoutes(opts.Version)
	var err error
	if c.authority, err = newAuthority(); err != nil {
		return nil, err
	}
	for _, n := range opts.Nodes {
		if err := c.addNode(n); err != nil {
			return nil, err
		}
	}
	for _, s := range opts.Storages {
		if err := c.addStorage(s); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Cluster) addNode(n Node) error {
	if n.Name == "" || c.findNode(n.Name) != nil {
		return fmt.Errorf("the node name %q is empty or used twice", n.Name)
	}
	n.Memory, n.CPUs = cmp.Or(n.Memory, 64*gib), cmp.Or(n.CPUs, 16)
	n.MemoryUsed = cmp.Or(n.MemoryUsed, min(2*gib, n.Memory/8))
	if n.Bridges == nil {
		n.Bridges = []string{"vmbr0"}
	}
	n.Address = cmp.Or(n.Address, fmt.Sprintf("127.0.0.%d", len(c.nodes)+1))
	if address, err := netip.ParseAddr(n.Address); err != nil || !address.Is4() {
		return fmt.Errorf("the address %q of node %s is not an IPv4 address", n.Address, n.Name)
	}
	cert, err := c.authority.issue(n.Name)
	if err != nil {
		return err
	}
	c.nodes = append(c.nodes, &node{Node: n, index: len(c.nodes), cert: cert, nodeNetwork: nodeNetwork{vnetFaults: map[string]VnetFault{}}})
	return nil
}

func (c *Cluster) findNode(name string) *node {
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.Name == name }); i >= 0 {
		return c.nodes[i]
	}
	return nil
}

// Close interrupts the tasks and waits for them.
func (c *Cluster) Close() {
	c.closing.Do(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		close(c.done)
	})
	c.workers.Wait()
}

// Version is the major version, 8 or 9.
func (c *Cluster) Version() int { return c.opts.Version }

// Token is an API token of root@pam without privilege separation, as USER!NAME=SECRET.
func (c *Cluster) Token() string { return c.token }

// Password is the password of root@pam.
func (c *Cluster) Password() string { return c.password }

// byVersion chooses between what version 8 and version 9 do.
func byVersion[T any](version int, eight, nine T) T {
	if version == 8 {
		return eight
	}
	return nine
}
