// Package profile records a program's CPU use and allocations until SIGTERM.
// The benchmark's -profile flag links it in through a build overlay.
package profile

import (
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

func init() {
	prefix := os.Getenv("BENCH_PROFILE")
	cpu, err := os.Create(prefix + ".cpu.prof")
	must(err)
	must(pprof.StartCPUProfile(cpu))
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go func() {
		<-stop
		pprof.StopCPUProfile()
		allocs, err := os.Create(prefix + ".allocs.prof")
		must(err)
		must(pprof.Lookup("allocs").WriteTo(allocs, 0))
		os.Exit(0)
	}()
}

func must(err error) {
	if err != nil {
		log.Fatal("profile: ", err)
	}
}
