package cli

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
)

func TestSimulatePrintsSettingsThatWork(t *testing.T) {
	t.Parallel()
	out, in := io.Pipe()
	var stderr bytes.Buffer
	cmd := (&app{Program: Program{Stdout: in, Stderr: &stderr}}).proxmoxSimulateCommand()
	cmd.SetArgs([]string{"--version=8", "--nodes=2"})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan error, 1)
	go func() {
		defer in.Close()
		ended <- cmd.ExecuteContext(ctx)
	}()
	var values []string
	for lines := bufio.NewScanner(out); len(values) < 3 && lines.Scan(); {
		values = append(values, strings.Split(lines.Text(), "'")[1])
	}
	if len(values) < 3 || !strings.HasPrefix(values[0], "https://127.0.0.1:") {
		t.Fatalf("the settings are %q", values)
	}
	client, err := api.New(api.Config{Endpoints: values[:1], Token: values[1], Fingerprint: values[2]})
	if err != nil {
		t.Fatal(err)
	}
	if err := client.Do(ctx, http.MethodGet, "/nodes/pve2/status", nil); err != nil {
		t.Error(err)
	}
	interrupt()
	if err := <-ended; err != nil || !strings.Contains(stderr.String(), "SIMULATION of Proxmox VE 8. It boots nothing") {
		t.Errorf("it ended with %v and said %q", err, stderr.String())
	}
}

func TestSimulateNamesEveryWrongFlag(t *testing.T) {
	t.Parallel()
	_, err := simulation{listen: "8006", version: 7, faults: 10, latency: -1}.check()
	for _, flag := range []string{"-listen", "-version", "-nodes", "-speed", "-faults", "-latency"} {
		if err == nil || !strings.Contains(err.Error(), flag+" is") {
			t.Errorf("%s is not named in %v", flag, err)
		}
	}
}
