package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

// simulation is the flags of proxmox simulate.
type simulation struct {
	listen         string
	version, nodes int
	speed, faults  float64
	latency        time.Duration
}

const mostSimulatedNodes = 32

func (a *app) proxmoxSimulateCommand() *cobra.Command {
	var s simulation
	cmd := &cobra.Command{
		Use: "simulate", Short: "Serve a simulated cluster to try guestform on; it boots nothing",
		Long: "Serve a simulation of a Proxmox VE cluster's API until Ctrl-C. Its machines are records in\n" +
			"memory: nothing boots, nothing can be reached by SSH, and all is forgotten at the end.\n" +
			"The settings for guestform go to standard output; paste them into another terminal.",
		Example: "  guestform proxmox simulate\n  guestform proxmox simulate -version=8 -nodes=2 -faults=0.1",
		Args:    arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.simulate(cmd.Context(), s) },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.listen, "listen", "127.0.0.1:0", "serve at this `address`; port 0 is any free one")
	flags.IntVar(&s.version, "version", 9, "simulate this `version` of Proxmox VE, 8 or 9")
	flags.IntVar(&s.nodes, "nodes", 3, "the `number` of nodes")
	flags.Float64Var(&s.speed, "speed", 5, "run this many `times` as fast as a real cluster")
	flags.Float64Var(&s.faults, "faults", 0, "fail this `share` of requests, from 0 to 1, as a strained cluster does")
	flags.DurationVar(&s.latency, "latency", 0, "delay each request by this `duration`")
	return cmd
}

func (s simulation) check() (netip.AddrPort, error) {
	var problems []error
	expect := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	address, err := netip.ParseAddrPort(s.listen)
	expect(err == nil, "-listen is %q: give an IP address and a port, such as 127.0.0.1:8006", s.listen)
	expect(s.version == 8 || s.version == 9, "-version is %d: give 8 or 9", s.version)
	expect(s.nodes >= 1 && s.nodes <= mostSimulatedNodes, "-nodes is %d: give 1 to %d", s.nodes, mostSimulatedNodes)
	expect(s.speed >= 0.01 && s.speed <= 1000, "-speed is %g: give 0.01 to 1000", s.speed)
	expect(s.faults >= 0 && s.faults <= 1, "-faults is %g: give a share from 0 to 1, such as 0.1", s.faults)
	expect(s.latency >= 0, "-latency is %s: it cannot be negative", s.latency)
	return address, collect(problems)
}

func (s simulation) options() sim.Options {
	opts := sim.Options{
		Version: s.version, Scale: 1 / s.speed, InventDownloads: true,
		Storages: []sim.Storage{
			{Name: "local", Content: []string{"backup", "import", "iso", "vztmpl"}},
			{Name: "local-lvm", Type: sim.LVMThin},
			{Name: "shared", Type: sim.NFS},
		},
	}
	for i := range s.nodes {
		opts.Nodes = append(opts.Nodes, sim.Node{Name: fmt.Sprint("pve", i+1)})
	}
	return opts
}

func (a *app) simulate(ctx context.Context, s simulation) (err error) {
	address, err := s.check()
	if err != nil {
		return err
	}
	cluster, err := sim.New(s.options())
	if err != nil {
		return err
	}
	defer cluster.Close()
	cluster.SetLatency(s.latency)
	if s.faults > 0 {
		if err := cluster.Inject(sim.Rule{Rate: s.faults}); err != nil {
			return err
		}
	}
	listener, err := cluster.Listen("pve1", address.String())
	if err != nil {
		return fmt.Errorf("cannot serve the simulation: %w. Choose another address with -listen", err)
	}
	defer func() { err = errors.Join(err, listener.Close()) }()

	fmt.Fprintf(a.Stderr, "This is a SIMULATION of Proxmox VE %d. It boots nothing, so its machines cannot be reached.\n", s.version)
	if !address.Addr().IsLoopback() {
		fmt.Fprintln(a.Stderr, "It listens beyond loopback: whoever has the token can make it fetch from this computer's loopback addresses.")
	}
	fmt.Fprint(a.Stderr, "Paste these lines into another terminal. Ctrl-C here ends the simulation and forgets its machines.\n\n")
	var lines string
	for _, setting := range [][2]string{{"URL", listener.URL}, {"TOKEN", cluster.Token()}, {"FINGERPRINT", listener.Fingerprint}} {
		lines += shellSetting(runtime.GOOS, "GUESTFORM_"+setting[0], setting[1]) + "\n"
	}
	if _, err := io.WriteString(a.Stdout, lines); err != nil {
		return fmt.Errorf("cannot write the settings: %w", err)
	}
	<-ctx.Done()
	return nil
}
