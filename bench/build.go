package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dynamooutbox/dynamo-outbox/bench/internal/payload"
)

// The programs under test, as packages of the module.
const (
	module = "github.com/dynamooutbox/dynamo-outbox/"

	relayProgram    = "functions/stream-relay"
	sweeperProgram  = "functions/sweeper"
	cliProgram      = "cmd/outbox"
	workloadProgram = "bench/workload"
	baselineProgram = "bench/baseline"
)

// commandLine makes a program ready the first time that it is needed.
func (b *bench) commandLine(program string) (line []string, err error) {
	if line = b.programs[program]; line != nil {
		return line, nil
	}
	if program == npmProgram {
		line, err = b.installNPM()
	} else {
		line, err = b.build(program)
	}
	b.programs[program] = line
	return line, err
}

// build compiles a program as SAM does.
func (b *bench) build(program string) ([]string, error) {
	file := filepath.Join(b.dir, path.Base(program))
	args := []string{"build", "-trimpath", "-o", file}
	if b.profiles(program) {
		overlay, err := b.profileOverlay(program)
		if err != nil {
			return nil, err
		}
		args = append(args, "-overlay", overlay)
	}
	build := exec.CommandContext(b.ctx, "go", append(args, module+program)...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building %s: %w\n%s", program, err, output)
	}
	return []string{file}, nil
}

func (b *bench) profiles(program string) bool {
	return b.profile != "" && program != baselineProgram && program != cliProgram
}

// profileOverlay makes the compiler see one more file in the program, which
// imports bench/profile.
func (b *bench) profileOverlay(program string) (string, error) {
	dir, err := exec.CommandContext(b.ctx, "go", "list", "-f", "{{.Dir}}", module+program).Output()
	if err != nil {
		return "", fmt.Errorf("finding %s: %w", program, err)
	}
	source, overlay := filepath.Join(b.dir, "profile.go"), filepath.Join(b.dir, "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{
		"Replace": {filepath.Join(strings.TrimSpace(string(dir)), "bench_profile.go"): source},
	})
	return overlay, errors.Join(err,
		os.MkdirAll(b.profile, 0o755),
		os.WriteFile(source, []byte(`package main; import _ "`+module+`bench/profile"`), 0o644),
		os.WriteFile(overlay, replace, 0o644))
}

// command prepares a program to run on one core. It inherits no environment,
// so no real credentials or endpoints can reach it.
func (b *bench) command(program string, env []string, args ...string) (*exec.Cmd, error) {
	line, err := b.commandLine(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(b.ctx, line[0], slices.Concat(line[1:], args)...)
	cmd.Env = slices.Concat([]string{"GOMAXPROCS=1"}, env, []string{
		"AWS_ACCESS_KEY_ID=bench", "AWS_SECRET_ACCESS_KEY=bench", "AWS_REGION=us-east-1",
		"AWS_ENDPOINT_URL=" + b.server.URL, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"OUTBOX_TABLE=" + payload.Table, "OUTBOX_TOPIC_ARN=" + payload.TopicARN,
	})
	return cmd, nil
}
