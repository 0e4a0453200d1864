package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// column shows one figure of a result; peers are the results for the same load.
type column struct {
	title string
	cell  func(r *result, peers []*result) string
}

func plain(title string, cell func(*result) string) column {
	return column{title, func(r *result, _ []*result) string { return cell(r) }}
}

func timed(title string, of func(sample) time.Duration) column {
	return plain(title, func(r *result) string { return duration(median(r, of)) })
}

func counted(title string, count func(sample) float64) column {
	return plain(title, func(r *result) string { return fmt.Sprintf("%.2f", perEvent(r, count)) })
}

func total(title string, count func(sample) float64) column {
	return plain(title, func(r *result) string { return thousands(median(r, count)) })
}

func thousands(n float64) string { return message.NewPrinter(language.English).Sprintf("%.0f", n) }

func wall(s sample) time.Duration    { return s.time }
func cpu(s sample) time.Duration     { return s.cpu }
func cpuEach(s sample) time.Duration { return s.cpu / time.Duration(s.count) }
func rate(s sample) float64          { return float64(s.count) / s.time.Seconds() }
func calls(s sample) float64         { return float64(len(s.Calls)) }
func readUnits(s sample) float64     { return s.ReadUnits }
func writeUnits(s sample) float64    { return s.WriteUnits }
func itemsRead(s sample) float64     { return float64(s.ItemsRead) }

func callsOf(op string) func(sample) float64 {
	return func(s sample) float64 {
		return float64(len(slices.DeleteFunc(s.ops(), func(o string) bool { return o != op })))
	}
}

func refused(s sample) (n float64) {
	for _, c := range s.Calls {
		if c.Refused {
			n++
		}
	}
	return n
}

func (r *result) megabytes() float64 { return float64(r.samples[len(r.samples)-1].memory) / (1 << 20) }

// speedup is the fastest baseline's time over r's, or 0 without a baseline.
func speedup(r *result, peers []*result) (ratio float64) {
	for _, p := range peers {
		if x := float64(median(p, wall)) / float64(median(r, wall)); p.role == baseline && (ratio == 0 || x < ratio) {
			ratio = x
		}
	}
	return ratio
}

var (
	caseColumn   = plain("Case", func(r *result) string { return r.of.label })
	nameColumn   = plain("Contender", func(r *result) string { return r.name })
	runsColumn   = plain("Runs", func(r *result) string { return strconv.Itoa(len(r.samples)) })
	timeColumn   = timed("Time", wall)
	cpuColumn    = timed("CPU", cpu)
	serverColumn = timed("Server CPU", func(s sample) time.Duration { return s.serverCPU })
	rateColumn   = total("Events/s", rate)
	callsColumn  = counted("Calls", calls)
	readColumn   = counted("Read units", readUnits)
	writeColumn  = counted("Write units", writeUnits)
	memoryColumn = plain("Peak RSS", func(r *result) string { return fmt.Sprintf("%.0f MB", r.megabytes()) })
	opsColumn    = plain("Calls", func(r *result) string { return strings.Join(r.samples[0].ops(), ", ") })

	speedColumn = column{"Speed", func(r *result, peers []*result) string {
		if ratio := speedup(r, peers); ratio > 0 {
			return fmt.Sprintf("%.2fx", ratio)
		}
		return "-"
	}}
	leftColumn = plain("Left to sweep", func(r *result) string {
		left := median(r, func(s sample) float64 { return float64(s.left) })
		if left == 0 {
			return "0"
		}
		return thousands(left) + " after " + duration(median(r, func(s sample) time.Duration { return s.relayTime }))
	})
	lostColumn = plain("Lost", func(r *result) string {
		lost := 0
		for _, s := range r.all() {
			lost += s.Lost
		}
		return strconv.Itoa(lost)
	})
	inversionsColumn = plain("Inversions", func(r *result) string {
		all := r.all()
		return thousands(float64(all[len(all)-1].Inversions))
	})

	relayColumns = []column{runsColumn, timeColumn, speedColumn, cpuColumn, serverColumn,
		callsColumn, readColumn, writeColumn, leftColumn, lostColumn, inversionsColumn, memoryColumn}
	sweeperColumns = []column{runsColumn, timeColumn, rateColumn, speedColumn, cpuColumn, serverColumn,
		total("Sweeps", func(s sample) float64 { return float64(s.invocations) }),
		callsColumn, readColumn, writeColumn, lostColumn, inversionsColumn, memoryColumn}
)
