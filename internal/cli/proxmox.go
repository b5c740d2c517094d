package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/setup"
)

func (a *app) proxmoxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "proxmox", Short: "Prepare a Proxmox VE cluster, or simulate one", SuggestFor: []string{"pve"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("there is no command \"proxmox %s\": see `guestform proxmox -help`", args[0])
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(a.proxmoxSetupCommand(), a.proxmoxSimulateCommand())
	return cmd
}

func (a *app) proxmoxSetupCommand() *cobra.Command {
	var login adminLogin
	var options setup.Options
	var printOnly bool
	var release string
	cmd := &cobra.Command{
		Use: "setup", Short: "Make a least-privilege token from an administrator's login",
		Long: "Make a user with the least privileges that guestform needs, and its API token, and let\n" +
			"a storage take images. It is safe to repeat. The settings for guestform go to standard output.\n\n" +
			"The administrator's password comes from GUESTFORM_PASSWORD, a prompt or standard input.\n" +
			"An administrator's token in GUESTFORM_TOKEN works too.",
		Example: "  guestform proxmox setup -url=https://pve1:8006\n  guestform proxmox setup -print -version=9",
		Args:    arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := options.Check(); err != nil {
				return err
			}
			switch {
			case release != "" && !printOnly:
				return errors.New("-version is for -print: with a login, setup asks the server for its version")
			case release != "" && login != adminLogin{}:
				return errors.New("-version prints the commands without asking a server: drop either it or the flags that name a server and a login")
			case release != "":
				commands, err := setup.CommandsFor(release, options)
				return a.printSetupCommands(commands, options, err)
			}
			cfg, err := a.adminConfig(cmd.Context(), login, options.User)
			if err != nil {
				return err
			}
			if printOnly {
				commands, err := setup.Commands(cmd.Context(), cfg, options)
				return a.printSetupCommands(commands, options, err)
			}
			return a.runSetup(cmd.Context(), cfg, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&login.url, "url", "", "a node's `URL`, such as https://pve1:8006 (default: GUESTFORM_URL)")
	flags.StringVar(&login.user, "login", "", "log in with the password of this `administrator` (default: GUESTFORM_USER, or "+defaultAdmin+")")
	flags.StringVar(&login.fingerprint, "fingerprint", "", "trust the certificate with this `SHA-256` fingerprint")
	flags.StringVar(&login.caFile, "ca-file", "", "trust the certificate authority in this PEM `file`")
	flags.BoolVar(&login.insecure, "insecure", false, "trust any certificate")
	flags.StringVar(&options.User, "user", setup.DefaultUser, "the `user` to make")
	flags.StringVar(&options.TokenName, "token-name", setup.DefaultTokenName, "the `name` of the token to make")
	flags.BoolVar(&options.Rotate, "rotate", false, "replace the token if it exists; its old secret stops working")
	flags.StringSliceVar(&options.Storages, "storage", nil, "let this `storage` take images; may be repeated (default: local, unless another already does)")
	flags.BoolVar(&options.HA, "ha", false, "also allow putting guests under high availability")
	flags.BoolVar(&options.Networks, "networks", false, "also allow changing the SDN, and reading the datacenter's settings")
	flags.BoolVar(&options.PrivilegedContainers, "privileged-containers", false, "also allow making privileged containers on version 9")
	flags.BoolVar(&printOnly, "print", false, "print the commands to run on a node, and change nothing")
	flags.StringVar(&release, "version", "", "with -print: do not log in, and assume this `version`, 8 or 9")
	return cmd
}

func (a *app) printSetupCommands(commands []string, options setup.Options, err error) error {
	if err != nil {
		return err
	}
	if len(commands) == 0 {
		fmt.Fprintln(a.Stderr, "The cluster is set up already, so there is nothing to run.")
		return nil
	}
	fmt.Fprintf(a.Stderr, "Run these as root on one node. A new token's secret is shown once, as its value:\nset GUESTFORM_TOKEN to '%s=VALUE'.\n\n", options.TokenID())
	_, err = fmt.Fprintln(a.Stdout, strings.Join(commands, "\n"))
	return err
}

func (a *app) runSetup(ctx context.Context, cfg api.Config, options setup.Options) error {
	result, err := setup.Run(ctx, cfg, options, func(change string) { fmt.Fprintln(a.Stderr, change) })
	if err != nil {
		return err
	}
	advice := "Keep these settings: the token's secret cannot be shown again."
	if result.Token == "" {
		advice = fmt.Sprintf("The token %s is kept. If its secret is lost, add -rotate to replace it.", options.TokenID())
	}
	fmt.Fprintf(a.Stderr, "Proxmox VE %s is ready for guestform. %s\n", result.Version, advice)
	if cfg.Password != "" && os.Getenv("GUESTFORM_PASSWORD") != "" {
		fmt.Fprintln(a.Stderr, "Unset GUESTFORM_PASSWORD now: guestform takes a token or a password, not both.")
	}

	var lines strings.Builder
	set := func(name, value string) {
		if value != "" {
			lines.WriteString(shellSetting(runtime.GOOS, name, value) + "\n")
		}
	}
	set("GUESTFORM_URL", strings.Join(cfg.Endpoints, ","))
	set("GUESTFORM_TOKEN", result.Token)
	set("GUESTFORM_FINGERPRINT", cfg.Fingerprint)
	set("GUESTFORM_CA_FILE", cfg.CAFile)
	if cfg.Insecure {
		set("GUESTFORM_INSECURE", "1")
	}
	if _, err := io.WriteString(a.Stdout, lines.String()); err != nil {
		return fmt.Errorf("cannot write the settings: %w. Run setup again with -rotate", err)
	}
	return nil
}

// shellSetting spells an environment variable for the usual shell of a system.
func shellSetting(system, name, value string) string {
	if system == "windows" {
		return fmt.Sprintf("$env:%s = '%s'", name, strings.ReplaceAll(value, "'", "''"))
	}
	return fmt.Sprintf("export %s='%s'", name, strings.ReplaceAll(value, "'", `'\''`))
}

const defaultAdmin = "root@pam"

// adminLogin is the flags that say which cluster to set up, and as whom.
type adminLogin struct {
	url, user           string
	fingerprint, caFile string
	insecure            bool
}

// server returns the address and whom to trust, from the flags or the environment.
func (l adminLogin) server() (cfg api.Config, err error) {
	url := cmp.Or(l.url, os.Getenv("GUESTFORM_URL"))
	if url == "" {
		return cfg, errors.New("setup needs a node's address: add -url=https://pve1:8006, or use -print -version=9 to see the commands without a login")
	}
	for text := range strings.SplitSeq(url, ",") {
		endpoint, err := api.ParseEndpoint(text)
		if err != nil {
			return cfg, fmt.Errorf("%w. setup takes it from -url, or else from GUESTFORM_URL", err)
		}
		cfg.Endpoints = append(cfg.Endpoints, endpoint)
	}
	cfg.Fingerprint, cfg.CAFile, cfg.Insecure = l.fingerprint, l.caFile, l.insecure
	if l.fingerprint == "" && l.caFile == "" && !l.insecure {
		cfg.Fingerprint, cfg.CAFile = os.Getenv("GUESTFORM_FINGERPRINT"), os.Getenv("GUESTFORM_CA_FILE")
		if cfg.Insecure, err = strconv.ParseBool(cmp.Or(os.Getenv("GUESTFORM_INSECURE"), "0")); err != nil {
			return cfg, errors.New("GUESTFORM_INSECURE must be 1 or 0")
		}
	}
	if cfg.CAFile != "" {
		// The printed settings must hold in any folder.
		cfg.CAFile, err = filepath.Abs(cfg.CAFile)
	}
	return cfg, err
}

// adminConfig adds the administrator's credentials to the server's settings.
// made is the user that setup makes.
func (a *app) adminConfig(ctx context.Context, l adminLogin, made string) (api.Config, error) {
	cfg, err := l.server()
	if err != nil {
		return cfg, err
	}
	token, password := os.Getenv("GUESTFORM_TOKEN"), os.Getenv("GUESTFORM_PASSWORD")
	// On a second run the variable holds what the first one printed.
	owner, _, _ := strings.Cut(token, "!")
	if token != "" && password == "" && l.user == "" && !slices.Contains([]string{made, setup.DefaultUser}, owner) {
		cfg.Token = token
		return cfg, nil
	}
	cfg.User, cfg.Password = cmp.Or(l.user, os.Getenv("GUESTFORM_USER"), defaultAdmin), password
	switch {
	case password != "":
		return cfg, nil
	case a.interactive():
		if err := setup.Reach(ctx, cfg); err != nil {
			return cfg, err
		}
		cfg.Password, err = a.ask(ctx, a.Stderr, fmt.Sprintf("The password of %s at %s", cfg.User, cfg.Endpoints[0]), true)
	default:
		cfg.Password, err = a.ask(ctx, io.Discard, "", true)
	}
	if cfg.Password == "" && (err == nil || errors.Is(err, io.EOF)) {
		err = fmt.Errorf("setup needs the password of %s: type it at the prompt, pipe it in or set GUESTFORM_PASSWORD; or set GUESTFORM_TOKEN to an administrator's token", cfg.User)
	}
	return cfg, err
}
