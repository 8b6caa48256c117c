package ctf

import (
	"fmt"
	"strings"
	"testing"
)

// version2 has each class of field, with names that would mean something else in CTF 1.8.
var version2 = strings.NewReplacer("§", "\x1e", "'", `"`).Replace(`§{'type': 'preamble', 'version': 2}
§{'type': 'field-class-alias', 'name': 'u8', 'field-class': {'type': 'fixed-length-unsigned-integer', 'length': 8, 'byte-order': 'little-endian'}}
§{'type': 'clock-class', 'id': 'other', 'frequency': 1}
§{'type': 'clock-class', 'id': 'c', 'frequency': 1000, 'offset-from-origin': {'seconds': 2}}
§{'type': 'data-stream-class', 'default-clock-class-id': 'c', 'event-record-header-field-class': {'type': 'structure', 'member-classes': [
	{'name': 'which', 'field-class': {'type': 'variable-length-unsigned-integer', 'roles': ['event-record-class-id']}},
	{'name': 'when', 'field-class': {'type': 'fixed-length-unsigned-integer', 'length': 8, 'roles': ['default-clock-timestamp']}},
	{'name': 'id', 'field-class': 'u8'}]}}
§{'type': 'event-record-class', 'id': 300, 'name': 'e', 'payload-field-class': {'type': 'structure', 'member-classes': [
	{'name': '_n', 'field-class': 'u8'},
	{'name': 'signed', 'field-class': {'type': 'variable-length-signed-integer', 'mappings': {'low': [[-200, -100]]}}},
	{'name': 'on', 'field-class': {'type': 'fixed-length-boolean', 'length': 8}},
	{'name': 'maybe', 'field-class': {'type': 'optional', 'selector-field-location': {'path': ['on']}, 'field-class': 'u8'}},
	{'name': 'wide', 'field-class': {'type': 'null-terminated-string', 'encoding': 'utf-16be'}},
	{'name': 'in', 'field-class': {'type': 'structure', 'member-classes': [
		{'name': '_n', 'field-class': 'u8'},
		{'name': 'text', 'field-class': {'type': 'dynamic-length-string', 'length-field-location': {'path': [null, '_n']}}},
		{'name': 'blob', 'field-class': {'type': 'dynamic-length-blob', 'length-field-location': {'origin': 'event-record-payload', 'path': ['in', '_n']}}}]}},
	{'name': 'v', 'field-class': {'type': 'variant', 'selector-field-location': {'path': ['_n']}, 'options': [
		{'name': 'few', 'selector-field-ranges': [[0, 1]], 'field-class': 'u8'},
		{'name': 'many', 'selector-field-ranges': [[2, 9]], 'field-class': {'type': 'static-length-array', 'length': 2, 'element-field-class': 'u8'}}]}}]}}
`)

const version2Events = "\xac\x02\x05\x09" + "\x02\xea\x7e\x02\x07\x01\x00\x00\xe9\x00\x00\x01ab\xff\x03\x04" +
	"\xac\x02\x06\x09" + "\x00\x7f\x00\x00\x00\x00\x08"

func TestVersion2(t *testing.T) {
	const want = `
		2005000000 event /0/0 e(_n=2, signed=low, on=true, maybe=7, wide="Āé", in={_n=1, text="ab", blob=[0xff]}, v=many([3, 4]))
		2006000000 event /0/0 e(_n=0, signed=-1, on=false, maybe=none, wide="", in={_n=0, text="", blob=[]}, v=few(8))`
	expect(t, version2, [][]byte{[]byte(version2Events)}, want)
	expect(t, string(packetized(version2, 2)), [][]byte{[]byte(version2Events)}, want)
}

func TestVersion2Errors(t *testing.T) {
	for change, want := range map[[2]string]string{
		{`"version": 2`, `"version": 3`}:                          "not the preamble",
		{`"version": 2`, `"version": 2, "extensions": {"x": {}}`}: "extensions",
		{`"name": "u8"`, `"name": "byte"`}:                        `fragment 5: no alias is named "u8"`,
		{`"length": 8`, `"length": 128`}:                          "128 bits",
		{`"length": 8`, `"length": 8, "alignment": 3`}:            "alignment of 3",
		{`["on"]`, `["off"]`}:                                     "not an earlier integer",
	} {
		if _, err := openFiles(t.TempDir(), strings.Replace(version2, change[0], change[1], 1)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
