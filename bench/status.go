package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// status runs the CLI, and checks that it counted the whole backlog.
func status(r *run) error {
	cmd, err := r.bench.command(cliProgram, r.environment(cliProgram), "status", "--json")
	if err != nil {
		return err
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	serverCPU, began := cpuTime(os.Getpid()), time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	// An overdue backlog is unhealthy, so the exit code says nothing; the output does.
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for running := true; running; {
		select {
		case <-exited:
			running = false
		case <-time.After(5 * time.Millisecond):
			r.memory = max(r.memory, peakMemory(cmd.Process.Pid))
		}
	}
	r.time, r.serverCPU = time.Since(began), cpuTime(os.Getpid())-serverCPU
	r.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()

	var report struct{ Backlog int }
	if json.Unmarshal(stdout.Bytes(), &report) != nil || report.Backlog != r.events {
		return fmt.Errorf("outbox status counted %d of %d events: %s", report.Backlog, r.events, &stderr)
	}
	return nil
}
