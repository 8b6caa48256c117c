package varloc

import "testing"

func TestWhereTheDictionaryIs(t *testing.T) {
	const none = -1
	for function, want := range map[string]int{
		"main.Plain":           none,
		"main.F[go.shape.int]": 0,
		"example.com/a/b%2ev2.F[go.shape.[]example.com/x.T]": 0,
		"main.(*S[go.shape.int]).M":                          1,
		"main.S[go.shape.int].M":                             1,
		"main.S.M[go.shape.int]":                             1,
		"main.(*S[go.shape.int]).M[go.shape.string]":         1,
		"main.F[go.shape.int].func1":                         none,
		"main.F[go.shape.int].func1.2":                       none,
		"main.F[go.shape.int]-range1":                        none,
		"main.S.M[go.shape.int].deferwrap1":                  none,
		"main.main.F[go.shape.int].func2":                    none,
		"type:.eq.main.S[go.shape.int]":                      none,
	} {
		got, ok := dictionaryAt(function)
		if !ok {
			got = none
		}
		if got != want {
			t.Errorf("dictionaryAt(%q) = %d, want %d", function, got, want)
		}
	}
}
