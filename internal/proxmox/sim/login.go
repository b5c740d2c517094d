package sim

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// ticketLife is not scaled, as a client renews by its own clock.
const ticketLife = 2 * time.Hour

type accounts struct {
	users   map[string]*user
	roles   map[string][]string
	acl     []aclEntry
	tickets map[string]ticket
	// csrf maps each CSRF token to its user.
	csrf map[string]string
}

type user struct {
	password string
	disabled bool
	expire   int
	details  map[string]string
	tokens   map[string]*token
}

type token struct {
	secret, comment string
	separated       bool
	expire          int
}

type ticket struct {
	user   string
	issued time.Time
}

func newUser(password string) *user {
	return &user{password: password, details: map[string]string{}, tokens: map[string]*token{}}
}

func newAccounts(version int, password, secret string) accounts {
	root := newUser(password)
	root.tokens["sim"] = &token{secret: secret}
	return accounts{users: map[string]*user{rootUser: root}, roles: builtinRoles(version), tickets: map[string]ticket{}, csrf: map[string]string{}}
}

func expired(at int) bool { return at != 0 && int64(at) < time.Now().Unix() }

func (u *user) usable() bool { return u != nil && !u.disabled && !expired(u.expire) }

func sameSecret(a, b string) bool {
	return a != "" && subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}

func (c *Cluster) ticketUser(text string) string {
	if t, ok := c.tickets[text]; ok && time.Since(t.issued) < ticketLife && c.users[t.user].usable() {
		return t.user
	}
	return ""
}

func (r *call) authenticate(req *http.Request) error {
	refused := bare(http.StatusUnauthorized, "Authentication failed!")
	if text, ok := strings.CutPrefix(req.Header.Get("Authorization"), "PVEAPIToken"); ok && text != "" {
		id, secret, _ := strings.Cut(text[1:], "=")
		userID, tokenID, _ := strings.Cut(id, "!")
		u := r.users[userID]
		if !u.usable() || u.tokens[tokenID] == nil || expired(u.tokens[tokenID].expire) || !sameSecret(u.tokens[tokenID].secret, secret) {
			return refused
		}
		r.who = id
		return nil
	}
	cookie, err := req.Cookie("PVEAuthCookie")
	if err != nil {
		return bare(http.StatusUnauthorized, "No ticket")
	}
	text, _ := url.PathUnescape(cookie.Value) // what cannot be decoded is no ticket
	if r.who = r.ticketUser(text); r.who == "" {
		return refused
	}
	if req.Method != http.MethodGet && r.csrf[req.Header.Get("CSRFPreventionToken")] != r.who {
		return bare(http.StatusUnauthorized, "Permission denied - invalid csrf token")
	}
	return nil
}

func (r *call) login() (reply, error) {
	name := r.p["username"]
	if r.has("realm") && !strings.Contains(name, "@") {
		name += "@" + r.p["realm"]
	}
	u := r.users[name]
	if !u.usable() || !sameSecret(u.password, r.p["password"]) && r.ticketUser(r.p["password"]) != name {
		return nil, &failure{code: http.StatusUnauthorized, message: "authentication failure\n"}
	}
	now := time.Now()
	// Real signatures are base64, so they hold characters that need care in a cookie or form.
	text := fmt.Sprintf("PVE:%s:%08X::%s+/==", name, now.Unix(), rand.Text())
	csrf := fmt.Sprintf("%08X:%s", now.Unix(), rand.Text())
	r.tickets[text], r.csrf[csrf] = ticket{user: name, issued: now}, name
	return object{"username": name, "ticket": text, "CSRFPreventionToken": csrf, "clustername": clusterName, "cap": object{}}, nil
}
