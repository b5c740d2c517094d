// Package telmate serves the configurations and states of Telmate/proxmox: releases 2.6
// to 2.9, and 3.x.
//
// A VM or container is described by a table (the *_table.go files), built for the release
// that the project uses, whose rows tie each argument to a key of the guest's configuration.
// The schema comes from the table, and so do both directions: encode.go and desire.go
// towards the driver, and decode.go back. Plans compare keys, not arguments (settle.go), so
// that the several spellings which upstream has for one thing are all the same.
package telmate

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"golang.org/x/sync/semaphore"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// Line2 declares the newest release of 2.x.
func Line2() *dialect.Provider { return at("2.9.14") }

// Line3 declares the newest release of 3.x.
func Line3() *dialect.Provider { return at("3.0.2") }

func at(version string) *dialect.Provider {
	r := releaseOf(version)
	p := &dialect.Provider{
		Dialect: project.Telmate2, Source: "Telmate/proxmox", Oldest: "2.6.0", Before: "3.0.0",
		At: at, Releases: []string{"2.6.6", "2.6.9", "2.7.4", "2.8.0", "2.9.2", "2.9.9", "2.9.11", "2.9.13", "2.9.14"},
		Fields: providerFields(r), Login: login,
		Resources: []*dialect.Resource{vmType(r).resource(), containerType(r).resource(), poolResource()},
	}
	if r >= v3 {
		p.Dialect, p.Oldest, p.Before, p.Releases = project.Telmate3, "3.0.0", "4.0.0", []string{"3.0.2"}
		p.Resources = append(p.Resources, seedDiskResource())
	}
	return p
}

func providerFields(r release) dialect.Fields {
	const logged = "The log has the method, path and status of each request, and never a parameter."
	fields := dialect.Fields{
		"pm_api_url":          dialect.String().Env("PM_API_URL"),
		"pm_user":             dialect.String().Env("PM_USER"),
		"pm_password":         dialect.String().Env("PM_PASS").Sensitive(),
		"pm_api_token_id":     dialect.String().Env("PM_API_TOKEN_ID"),
		"pm_api_token_secret": dialect.String().Env("PM_API_TOKEN_SECRET").Sensitive(),
		"pm_otp":              dialect.String().Env("PM_OTP").Unsupported().Note("A run logs in more than once, and a code is good for one login: use an API token."),
		"pm_tls_insecure":     dialect.Bool().Env("PM_TLS_INSECURE").Default(r >= v2_9_0 && r < v3),
		"pm_http_headers":     dialect.String().Env("PM_HTTP_HEADERS"),
		"pm_proxy_server":     dialect.String().Env("PM_PROXY"),
		"pm_parallel":         dialect.Int().Between(1, 1_000_000).Note("Limits how many resources are made, changed or deleted at once. Unset, there is no limit but the engine's."),
		"pm_timeout":          dialect.Int().Env("PM_TIMEOUT").Note("Raises the 20 minutes that a resource without timeouts has."),
		"pm_log_enable":       dialect.Bool().Note(logged),
		"pm_debug":            dialect.Bool().Env("PM_DEBUG").Note("Turns the same log on."),
		"pm_log_file":         dialect.String().Default("terraform-plugin-proxmox.log"),
		"pm_log_levels":       dialect.Map(dialect.String()).Note("With a _default of warn or above, only failures are logged."),

		"pm_dangerously_ignore_unknown_attributes": dialect.Bool().Env("PM_DANGEROUSLY_IGNORE_UNKNOWN_ATTRIBUTES").
			Note("Options that no argument stands for are always left as they are."),
	}
	if r >= v3 {
		fields["pm_minimum_permission_check"] = dialect.Bool().Note("No privilege is ever demanded in advance. An error names the one that is missing.")
		fields["pm_minimum_permission_list"] = dialect.List(dialect.String()).Note("As for pm_minimum_permission_check.")
	}
	return fields
}

// login prefers a token to a password.
func login(s dialect.Values) (hypervisor.Config, error) {
	cfg := hypervisor.Config{
		URL: pveguest.Endpoint(s.Text("pm_api_url")), Insecure: new(s.Bool("pm_tls_insecure")),
		Route: api.Route{Proxy: s.Text("pm_proxy_server"), Headers: s.Text("pm_http_headers")},
	}
	if s.Bool("pm_log_enable") || s.Bool("pm_debug") {
		cfg.Route.Log = s.Text("pm_log_file")
		cfg.Route.OnlyFailures = !s.Bool("pm_debug") && slices.Contains([]string{"warn", "error", "fatal", "panic"}, strings.ToLower(s.Map("pm_log_levels")["_default"]))
	}
	switch id, secret := s.Text("pm_api_token_id"), s.Text("pm_api_token_secret"); {
	case cfg.URL == "":
		return cfg, errors.New(`set pm_api_url, or PM_API_URL, to a node's address such as "https://pve1:8006/api2/json"`)
	case id != "" && secret != "":
		cfg.Token = id + "=" + secret
	case os.Getenv("PM_OTP_PROMPT") == "1":
		return cfg, errors.New("guestform does not support PM_OTP_PROMPT, as a code is good for one login and a run has several: use an API token, or add -upstream")
	case s.Text("pm_user") != "" && s.Text("pm_password") != "":
		cfg.User, cfg.Password = s.Text("pm_user"), s.Text("pm_password")
	default:
		return cfg, errors.New("the provider has no login: set pm_api_token_id and pm_api_token_secret, or PM_API_TOKEN_ID and PM_API_TOKEN_SECRET; " +
			"or else pm_user and pm_password, or PM_USER and PM_PASS")
	}
	return cfg, nil
}

const defaultTimeout = 20 * time.Minute

func timeouts() *schema.ResourceTimeout {
	limit := new(defaultTimeout)
	return &schema.ResourceTimeout{Create: limit, Read: limit, Update: limit, Delete: limit, Default: limit}
}

// timeout returns what the timeouts block gives an operation, or zero.
func timeout(c *dialect.Call, operation string) time.Duration {
	block := c.Planned().Get("timeouts")
	if c.Planned().IsNull() {
		block = c.Prior().Get("timeouts")
	}
	limit, _ := time.ParseDuration(block.Get(operation).Text()) // the SDK's plan has checked it
	return limit
}

// bounded runs an operation within its timeout. One that writes first waits for its turn under pm_parallel.
func bounded(ctx context.Context, c *dialect.Call, operation string, work func(context.Context) error) error {
	if most := int64(c.Settings.Int("pm_parallel")); most > 0 && operation != schema.TimeoutRead {
		turns := dialect.Shared(c.Session, func() *semaphore.Weighted { return semaphore.NewWeighted(most) })
		if err := turns.Acquire(ctx, 1); err != nil {
			return err
		}
		defer turns.Release(1)
	}
	limit := timeout(c, operation)
	if limit == 0 {
		limit = max(defaultTimeout, timeout(c, schema.TimeoutDefault), time.Duration(c.Settings.Int("pm_timeout"))*time.Second)
	}
	return pveguest.Within(ctx, limit, "timeouts."+operation, work)
}
