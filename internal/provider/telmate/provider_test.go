package telmate

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/provider/dialect"
)

func TestReleasesAreInOrder(t *testing.T) {
	var last release
	for version := range strings.FieldsSeq("2.6 2.6.7 2.9.3 2.9.10 3.0.1-rc2 3.0.1-rc10 3.0.2-rc01 3.0.2-rc10 3.0.2 3.1.0") {
		if r := releaseOf(version); r <= last {
			t.Errorf("%s is %d, after %d", version, r, last)
		} else {
			last = r
		}
	}
}

func TestLogin(t *testing.T) {
	for name := range strings.FieldsSeq("API_URL USER PASS API_TOKEN_ID API_TOKEN_SECRET OTP OTP_PROMPT TLS_INSECURE HTTP_HEADERS PROXY DEBUG") {
		t.Setenv("PM_"+name, "")
	}
	const password = `"pm_api_url": "https://pve1/api2/json", "pm_user": "u@pam", "pm_password": "p"`
	for _, c := range []struct{ version, block, variable, want string }{
		{"2.9.14", password, "PM_PROXY=http://proxy:1", "https://pve1:443 u@pam true {http://proxy:1   false}"},
		{"2.6.7", password, "PM_HTTP_HEADERS=A,b", "https://pve1:443 u@pam false { A,b  false}"},
		{"3.0.2", password + `, "pm_api_token_id": "u@pam!t"`, "PM_API_TOKEN_SECRET=s", "https://pve1:443 u@pam!t=s false {   false}"},
		{"3.0.2", password + `, "pm_log_enable": true, "pm_log_levels": {"_default": "error"}`, "PM_TLS_INSECURE=true", "true {  terraform-plugin-proxmox.log true}"},
		{"3.0.2", password, "PM_OTP=123456", "PM_OTP is \"123456\": guestform does not support that"},
		{"3.0.2", password, "PM_OTP_PROMPT=1", "does not support PM_OTP_PROMPT"},
		{"3.0.2", `"pm_user": "u@pam"`, "PM_API_URL=https://pve1:8006", "no login"},
		{"3.0.2", ``, "PM_API_URL=http://pve1", "set pm_api_url"},
	} {
		t.Run(c.variable, func(t *testing.T) {
			name, value, _ := strings.Cut(c.variable, "=")
			t.Setenv(name, value)
			p := at(c.version)
			settings, err := p.Settings([]byte("{" + c.block + "}"))
			cfg, failed := p.Login(settings)
			if got := fmt.Sprint(cfg.URL, " ", cfg.User+cfg.Token, " ", *cfg.Insecure, " ", cfg.Route, err, failed); !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAnOperationHasItsOwnTimeoutOrARaisedDefault(t *testing.T) {
	for _, tc := range []struct {
		block map[string]any
		want  time.Duration
	}{
		{nil, defaultTimeout},
		{map[string]any{"default": "5m", "create": "2h"}, defaultTimeout},
		{map[string]any{"default": "1h"}, time.Hour},
		{map[string]any{"default": "1h", "delete": "20m"}, 20 * time.Minute},
	} {
		c := &dialect.Call{Session: &dialect.Session{}, Change: dialect.Change{Prior: map[string]any{"timeouts": tc.block}}}
		var got time.Duration
		if err := bounded(t.Context(), c, "delete", func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			got = time.Until(deadline).Round(time.Minute)
			return nil
		}); err != nil || got != tc.want {
			t.Errorf("with %v a delete has %s (%v), want %s", tc.block, got, err, tc.want)
		}
	}
}
