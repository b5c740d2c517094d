package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
)

// ticketLife is half the time for which the server honours a ticket.
const ticketLife = time.Hour

var tokenForm = regexp.MustCompile(`^([^\s:/=]+@[^\s!@=]+![^\s=]+)=(\S+)$`)

// login holds the credentials, and the ticket that a password was traded for.
type login struct {
	name            string
	token, password string

	mu      sync.Mutex
	ticket  ticket
	expires time.Time
}

type ticket struct {
	Ticket  string `json:"ticket"`
	CSRF    string `json:"CSRFPreventionToken"`
	NeedTFA Bool   `json:"NeedTFA"`
}

func newLogin(cfg Config) (*login, error) {
	token := strings.TrimPrefix(trimSetting(cfg.Token), "PVEAPIToken=")
	switch parts := tokenForm.FindStringSubmatch(token); {
	case token != "" && cfg.Password != "":
		return nil, errors.New("both a token and a password are set: keep one, counting GUESTFORM_TOKEN and GUESTFORM_PASSWORD")
	case parts != nil:
		return &login{name: parts[1], token: token}, nil
	case token != "":
		return nil, errors.New(`the token must have the form "USER@REALM!NAME=SECRET"; in a shell, put it in single quotes`)
	case cfg.Ticket != "":
		fields := strings.Split(cfg.Ticket, ":")
		if len(fields) < 3 {
			return nil, errors.New(`the ticket must have the form "PVE:USER@REALM:...", as /access/ticket gives it`)
		}
		return &login{name: fields[1], ticket: ticket{Ticket: cfg.Ticket, CSRF: cfg.CSRF}}, nil
	case cfg.User == "" || cfg.Password == "":
		return nil, errors.New("no Proxmox login is given: set token or GUESTFORM_TOKEN, which `guestform proxmox setup` makes, or else a user and a password")
	case !strings.Contains(cfg.User, "@"):
		return nil, fmt.Errorf(`the user %q has no realm: write "%[1]s@pam" or "%[1]s@pve"`, cfg.User)
	}
	return &login{name: cfg.User, password: cfg.Password}, nil
}

func (l *login) secret() string {
	if l.token != "" {
		return strings.TrimPrefix(l.token, l.name+"=")
	}
	if l.password == "" {
		return l.ticket.Ticket
	}
	return l.password
}

func (l *login) rejected() string {
	if l.token != "" {
		return fmt.Sprintf("Proxmox does not accept the token %s: its secret is wrong, or it has expired or been deleted. `guestform proxmox setup` makes a new one", l.name)
	}
	if l.password == "" {
		return fmt.Sprintf("Proxmox does not accept the ticket of %s, which lasts two hours: get a new one, with its CSRF token", l.name)
	}
	return fmt.Sprintf("Proxmox does not accept the login of %s: check the password and the realm", l.name)
}

// sign adds the credentials to a request, logging in first if need be.
func (l *login) sign(ctx context.Context, c *Client, header http.Header) error {
	if l.token != "" {
		header.Set("Authorization", "PVEAPIToken="+l.token)
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.password != "" && time.Now().After(l.expires) {
		var t ticket
		err := c.Repeat(ctx, func() (err error) {
			t, err = decode[ticket](c.send(ctx, request{
				method: http.MethodPost, path: "/access/ticket", anonymous: true,
				params: Params{"username": l.name, "password": l.password},
			}))
			return err
		})
		if err != nil {
			return err
		} else if t.NeedTFA {
			return fmt.Errorf("%s logs in with a second factor, which guestform cannot give: use an API token", l.name)
		}
		l.ticket, l.expires = t, time.Now().Add(ticketLife)
	}
	header.Set("Cookie", "PVEAuthCookie="+l.ticket.Ticket)
	header.Set("CSRFPreventionToken", l.ticket.CSRF)
	return nil
}

// expire drops the ticket, and reports whether there is a password to get another.
func (l *login) expire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expires = time.Time{}
	return l.password != ""
}
