package nodessh

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/guestform/guestform/internal/wording"
)

// errNoSFTP marks a failure that another way of writing may get past.
var errNoSFTP = errors.New("SFTP cannot write there")

// Put writes a file. By SFTP it appears whole or not at all.
func (c Client) Put(ctx context.Context, node, file string, data *io.SectionReader, mode fs.FileMode) error {
	whole := func() io.Reader { return io.NewSectionReader(data, 0, data.Size()) }
	return c.with(ctx, node, func(client *ssh.Client) error {
		err := send(client, file, whole(), cmp.Or(mode, 0o644))
		if !errors.Is(err, errNoSFTP) || c.OnlySFTP {
			return err
		}
		// Other providers' guides give a user sudo for just this command.
		_, failure := run(client, whole(), c.asRoot("/usr/bin/tee", file)+" >/dev/null")
		if failure == nil && mode != 0 {
			_, failure = run(client, nil, c.asRoot("chmod", fmt.Sprintf("%o", mode), file))
		}
		if failure != nil {
			return fmt.Errorf("%w, and %w. Log in as root, or allow this user `sudo /usr/bin/tee %s/*`", err, failure, path.Dir(file))
		}
		return nil
	})
}

func send(client *ssh.Client, file string, data io.Reader, mode fs.FileMode) error {
	files, err := sftp.NewClient(client)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoSFTP, err)
	}
	defer files.Close()
	partial := path.Join(path.Dir(file), ".guestform-"+rand.Text())
	_ = files.MkdirAll(path.Dir(file)) // Create reports what matters of it
	out, err := files.Create(partial)
	if err != nil {
		return fmt.Errorf("%w: %s: %w", errNoSFTP, path.Dir(file), err)
	}
	// Before the data, which may be secret. Some network file systems have no modes.
	if err = out.Chmod(mode); err == nil || mode == 0o644 {
		_, err = out.ReadFrom(data)
	}
	if err = errors.Join(err, out.Close()); err == nil {
		err = files.PosixRename(partial, file)
	}
	if err != nil {
		_ = files.Remove(partial) // the first fault is the one to tell
		return fmt.Errorf("cannot write %s: %w", file, err)
	}
	return nil
}

// Administer runs a command as root, through sudo for any other user.
func (c Client) Administer(ctx context.Context, node string, command ...string) (output string, err error) {
	err = c.with(ctx, node, func(client *ssh.Client) (err error) {
		output, err = run(client, nil, c.asRoot(command...))
		return err
	})
	return output, err
}

func (c Client) asRoot(command ...string) string {
	if c.User != "root" {
		command = append([]string{"sudo", "-n"}, command...)
	}
	return wording.ShellCommand(command)
}

func run(client *ssh.Client, input io.Reader, command string) (string, error) {
	session, err := client.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = input, &stdout, &stderr
	if err := session.Run(command); err != nil {
		return "", fmt.Errorf("`%s` failed: %s", command, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return stdout.String(), nil
}
