package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var daysFirst = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d(.*)$`)

// parseDuration reads a Go duration that may start with days, in any letter case and with any spaces.
func parseDuration(s string) (time.Duration, error) {
	rest, days := strings.ToLower(strings.Join(strings.Fields(s), "")), 0.0
	if m := daysFirst.FindStringSubmatch(rest); m != nil {
		days, _ = strconv.ParseFloat(m[1], 64) // the pattern has checked it
		rest = "0s" + m[2]
	}
	d, err := time.ParseDuration(rest)
	if d += time.Duration(days * float64(24*time.Hour)); err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 90s, 15m, 2h or 7d", s)
	}
	return d, nil
}

var timestamp = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)

var errNotATime = errors.New("is not a time such as 2027-01-02T15:04:05Z or 2027-01-02 15:04")

// parseTime reads RFC 3339, less any of its T, seconds, time and zone. Without
// a zone it is UTC, as every time that the CLI prints is, and zoned is false.
func parseTime(s string) (t time.Time, zoned bool, err error) {
	m := timestamp.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(s), " ")))
	if m == nil {
		return t, false, fmt.Errorf("%q %w", s, errNotATime)
	}
	clock, zone := m[2]+m[3], "+0000"
	clock += "00:00:00"[min(len(m[2]+m[3]), 8):]
	if len(m[2]) == len("9:00") {
		clock = ("0" + m[2] + m[3] + ":00")[:max(8, 1+len(m[2]+m[3]))]
	}
	if strings.ContainsAny(m[4], "+-") {
		zone = (strings.ReplaceAll(m[4], ":", "") + "00")[:5]
	}
	t, err = time.Parse("2006-01-02 15:04:05-0700", m[1]+" "+clock+zone)
	return t, m[4] != "", err
}

// durationFlag is a flag that parseDuration reads.
type durationFlag time.Duration

func (d *durationFlag) Type() string   { return "DURATION" }
func (d *durationFlag) String() string { return time.Duration(*d).String() }

func (d *durationFlag) Set(s string) error {
	parsed, err := parseDuration(s)
	*d = durationFlag(parsed)
	return err
}
