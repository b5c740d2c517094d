package cloudinit

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestNormalizeKeys(t *testing.T) {
	const options = `from="192.0.2.0/24",command="echo a, b",no-pty `
	got := must(NormalizeKeys([]string{
		"\ufeff   " + testKey(1) + " me: #1 \r\n",
		"",
		"# team\n\t" + options + testKey(2) + "\n\n" + testKey(1) + " again",
		strings.Replace(testKey(3), " ", "\u00a0", 1) + " a@b" + testKey(4) + " c@d",
	}))
	same(t, "keys", got, []string{testKey(1) + " me: #1", options + testKey(2), testKey(3) + " a@b", testKey(4) + " c@d"})
}

func TestNormalizeKeysRefuses(t *testing.T) {
	private := must(NewHostKey()).Private
	secret := strings.Split(private, "\n")[3]
	for entry, want := range map[string]string{
		private:                     "is a private key",
		testKey(1) + "\n" + private: "is a private key",
		strings.TrimPrefix(private, firstLine(private)): "is a private key",
		"PuTTY-User-Key-File-3: ssh-ed25519\n" + secret: "is a private key",
		"-----BEGIN RSA PRIVATE KEY-----\n" + secret:    "is a private key",
		"/" + secret:                             "not an OpenSSH public key",
		"~/.ssh/id_ed25519.pub":                  `file("~/.ssh/id_ed25519.pub")`,
		"/home/me/.ssh/id_rsa":                   `file("/home/me/.ssh/id_rsa.pub")`,
		"---- BEGIN SSH2 PUBLIC KEY ----":        "ssh-keygen -i",
		testKey(1)[:50] + "\n" + testKey(1)[50:]: "cut short, wrapped",
		"host.example.com " + testKey(1):         "text before the key",
	} {
		_, err := NormalizeKeys([]string{testKey(2), entry})
		failsWith(t, err, want)
		failsWith(t, err, "SSH key 2 ")
		same(t, "secret shown", strings.Contains(err.Error(), secret[:12]), false)
	}
}

func FuzzNormalizeKeys(f *testing.F) {
	f.Add(`command="a b" ` + testKey(1) + " c\r\n" + testKey(2))
	f.Fuzz(func(t *testing.T, entry string) {
		keys, err := NormalizeKeys([]string{entry})
		if err != nil {
			same(t, "keys beside an error", keys, nil)
			return
		}
		same(t, "normalized twice", must(NormalizeKeys(keys)), keys)
		same(t, "with a BOM and CRLF", must(NormalizeKeys([]string{byteOrderMark + strings.ReplaceAll(entry, "\n", "\r\n")})), keys)
	})
}

func TestNewHostKey(t *testing.T) {
	key := must(NewHostKey())
	same(t, "public half", publicLine(must(ssh.ParsePrivateKey([]byte(key.Private))).PublicKey()), key.Public)
	mentions(t, key.Public, "ssh-ed25519 AAAA")
	same(t, "two keys are equal", must(NewHostKey()) == key, false)
}

func TestCheckUser(t *testing.T) {
	for name, valid := range map[string]bool{
		"root": true, "ec2-user": true, "jane.doe": true, "no": true,
		"": false, "Jane": false, "1st": false, "-x": false, "a b": false, "a\n": false, "default": false, "nobody": false, strings.Repeat("a", 33): false,
	} {
		same(t, "validity of "+name, CheckUser(name) == nil, valid)
	}
}
