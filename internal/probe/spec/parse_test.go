package spec

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

// show writes a probe with all its structure explicit.
func show(p *Probe) string {
	l := p.Location
	out := []string{[...]string{"func", "func+", "line", "offset", "address", "usdt"}[l.Kind], "«" + l.Name + "»"}
	add := func(label, s string) {
		if s != "" && s != "0" && s != "false" {
			out = append(out, strings.TrimSuffix(label+"="+s, "=true"))
		}
	}
	add("name", p.Name)
	add("object", p.Object)
	add("file", l.File)
	add("provider", l.Provider)
	add("line", fmt.Sprint(l.Line))
	add("offset", fmt.Sprint(l.Offset))
	add("glob", fmt.Sprint(l.Glob))
	add("return", fmt.Sprint(p.Return))
	if p.Listed {
		var values []string
		for _, v := range p.Values {
			values = append(values, v.Key+"←"+showValue(v))
		}
		out = append(out, "["+strings.Join(values, "; ")+"]")
	}
	if p.Cond != nil {
		out = append(out, "if "+showExpr(p.Cond))
	}
	return strings.Join(out, " ")
}

func showValue(v Value) string {
	s := showExpr(v.Expr)
	if f := v.Format; f.Kind != AsTyped {
		s += fmt.Sprint(":", [...]string{"", "s", "u", "x", "string", "symbol", "hex"}[f.Kind], f.Bits)
	}
	if v.AtExit {
		s += "@exit"
	}
	return s
}

func showExpr(e *Expr) string {
	if e == nil {
		return ""
	}
	switch e.Op {
	case OpVariable:
		return e.Name
	case OpMember:
		return "(" + showExpr(e.X) + "." + e.Name + ")"
	case OpIndex:
		return "(" + showExpr(e.X) + "[" + showExpr(e.Y) + "])"
	case OpSlice:
		return "(" + showExpr(e.X) + "[" + showExpr(e.Y) + ":" + showExpr(e.Z) + "])"
	case OpLiteral:
		l := e.Literal
		sign := map[bool]string{true: "-"}[l.Negative]
		return [...]string{fmt.Sprint(sign, l.Magnitude), fmt.Sprint(l.Float, "f"), fmt.Sprintf("%q", l.Text)}[l.Kind]
	case OpUnary:
		return "(" + e.Name + showExpr(e.X) + ")"
	case OpBinary:
		return "(" + showExpr(e.X) + " " + e.Name + " " + showExpr(e.Y) + ")"
	case OpConditional:
		return "(" + showExpr(e.X) + " ? " + showExpr(e.Y) + " : " + showExpr(e.Z) + ")"
	case OpSuffix:
		return showValue(e.Value())
	case OpAssert:
		return "assert(" + e.Name + "," + showExpr(e.X) + ")"
	case OpSizeof:
		return "sizeof(" + e.Name + strings.Repeat("*", int(e.Number)) + showExpr(e.X) + ")"
	case OpCast:
		return fmt.Sprintf("cast(%s,%d,%s)", e.Name, e.Number, showExpr(e.X))
	case OpLoad:
		return fmt.Sprintf("load(%d,%s)", e.Number, showExpr(e.X))
	case OpDeref, OpAddress, OpLen:
		return map[Op]string{OpDeref: "deref", OpAddress: "addr", OpLen: "len"}[e.Op] + "(" + showExpr(e.X) + ")"
	case OpRegister:
		return "%" + e.Name
	case OpArg:
		return fmt.Sprint("$arg", e.Number)
	}
	for name, op := range specials {
		if op == e.Op {
			return "$" + name
		}
	}
	return "?"
}

var accepted = map[string]string{
	`handle`:                        `func «handle»`,
	`  handle()  `:                  `func «handle» []`,
	`add`:                           `func «add»`,
	`face`:                          `func «face»`,
	`handle(r->id, r.path)`:         `func «handle» [r->id←(r.id); r.path←(r.path)]`,
	`handle%return(r->id)`:          `func «handle» return [r->id←(r.id)]`,
	`handle(r->id)%return`:          `func «handle» return [r->id←(r.id)]`,
	`f%return(*out@exit)`:           `func «f» return [*out@exit←deref(out)@exit]`,
	`f%return(*out, *out@exit)`:     `func «f» return [*out←deref(out); *out@exit←deref(out)@exit]`,
	`f(n, n:x)`:                     `func «f» [n←n; n:x←n:x0]`,
	`srv.c:23(sum, delay)`:          `line «srv.c» line=23 [sum←sum; delay←delay]`,
	`libx:dir/a+b.c:3`:              `line «dir/a+b.c» object=libx line=3`,
	`handle:4`:                      `line «handle» line=4`,
	`handle@srv.c:4`:                `line «handle» file=srv.c line=4`,
	`handle:4@srv.c`:                `line «handle» file=srv.c line=4`,
	`@srv.c:4`:                      `line «srv.c» line=4`,
	`handle@srv.c`:                  `func «handle» file=srv.c`,
	`handle+62`:                     `func+ «handle» offset=62`,
	`handle@srv.c+0x10`:             `func+ «handle» file=srv.c offset=16`,
	`0x1440`:                        `offset «» offset=5184`,
	`libstdc++:malloc(bytes)`:       `func «malloc» object=libstdc++ [bytes←bytes]`,
	`*:name`:                        `func «name» object=*`,
	`"/my dir/a":f`:                 `func «f» object=/my dir/a`,
	`parse_*`:                       `func «parse_*» glob`,
	`*@srv.c`:                       `func «*» file=srv.c glob`,
	`*()`:                           `func «*» glob []`,
	`db::Store::put`:                `func «db::Store::put»`,
	`db::Store::put:3`:              `line «db::Store::put» line=3`,
	`db\:\:Store\:\:put`:            `func «db::Store::put»`,
	`"db::Store::put(char *)"(key)`: `func «db::Store::put(char *)» [key←key]`,
	`V::operator()(x)`:              `func «V::operator()» [x←x]`,
	`V::operator<`:                  `func «V::operator<»`,
	`V::operator*%return`:           `func «V::operator*» return`,
	`V::operator==`:                 `func «V::operator==»`,
	`operator new[]`:                `func «operator new[]»`,
	`get_operator(x)`:               `func «get_operator» [x←x]`,
	`(anonymous namespace)::f`:      `func «(anonymous namespace)::f»`,
	`Box<char *, 3>::get()`:         `func «Box<char *, 3>::get» []`,
	`main.(*Server).Handle(name)`:   `func «main.(*Server).Handle» [name←name]`,
	`net/http.(*ServeMux).*`:        `func «net/http.(*ServeMux).*» glob`,
	`main.Map[go.shape.*uint8]`:     `func «main.Map[go.shape.*uint8]»`,
	`<a::C as a::P>::price(self.0)`: `func «<a::C as a::P>::price» [self.0←(self.0)]`,
	`call<fn() -> u8>`:              `func «call<fn() -> u8>»`,

	`usdt:shop:sale($arg2:string)`: `usdt «sale» provider=shop [$arg2←$arg2:string0]`,
	`usdt:./srv:srv:done`:          `usdt «done» object=./srv provider=srv`,
	`usdt:./srv:done`:              `usdt «done» object=./srv`,
	`usdt:done`:                    `usdt «done»`,
	`libc:usdt:libc:*`:             `usdt «*» object=libc provider=libc glob`,
	`%sdt_srv:done`:                `usdt «done» provider=srv`,
	`probe:/path/bin:fn%return`:    `func «fn» object=/path/bin return`,
	`probe:/path/bin:0x1440`:       `offset «» object=/path/bin offset=5184`,
	`uprobe:./b:0x401000`:          `address «» object=./b offset=4198400`,
	`uretprobe:libc:fn`:            `func «fn» object=libc return`,
	`probe:12`:                     `line «probe» line=12`,

	`h=handle r->id path=r->path:string`: `func «handle» name=h [r->id←(r.id); path←(r.path):string0]`,
	`handle%return $retval`:              `func «handle» return [$retval←$retval]`,
	`f +0(%di):string -8(+0x10(%sp)):u8`: `func «f» [+0(%di)←load(0,%di):string0; -8(+0x10(%sp))←load(-8,load(16,%sp)):u8]`,
	`f a+1 b - 2 (c * 2) &d %di`:         `func «f» [a+1←(a + 1); b - 2←(b - 2); (c * 2)←(c * 2); &d←addr(d); %di←%di]`,
	`f a *b if a > 1`:                    `func «f» [a←a; *b←deref(b)] if (a > 1)`,

	`f(*p->q[2], &x, len(v), a[i], a[-1])`: `func «f» [*p->q[2]←deref(((p.q)[2])); &x←addr(x); len(v)←len(v); a[i]←(a[i]); a[-1]←(a[-1])]`,
	`f(((struct  req *)$arg1)->id)`:        `func «f» [((struct  req *)$arg1)->id←(cast(struct req,1,$arg1).id)]`,
	`f((char **) p->q, (long)n, (n))`:      `func «f» [(char **) p->q←cast(char,2,(p.q)); (long)n←cast(long,0,n); (n)←n]`,
	`f((ns::V<int> *)p, ns::g, $params)`:   `func «f» [(ns::V<int> *)p←cast(ns::V<int>,1,p); ns::g←ns::g; $params←$params]`,

	`f if a == 1 || b < -2 && !(c ~ "x*\n")`: `func «f» if ((a == 1) || ((b < -2) && (!(c ~ "x*\n"))))`,
	`f() if (a > 1 || (b)) && m != POST`:     `func «f» [] if (((a > 1) || b) && (m != POST))`,
	`f if ((T *)p)->n >= 0x10`:               `func «f» if ((cast(T,1,p).n) >= 16)`,
	`f%return if $duration > 1.5ms`:          `func «f» return if ($duration > 1500000)`,
	`f if w <= -1.5e3 && c == 'a'`:           `func «f» if ((w <= -1500f) && (c == 97))`,
	`f if $arg1:string == "a"`:               `func «f» if ($arg1:string0 == "a")`,
	`f if n == 18446744073709551615`:         `func «f» if (n == 18446744073709551615)`,
	`f(a[010]) if m == 0644 || m == 10UL`:    `func «f» [a[010]←(a[8])] if ((m == 420) || (m == 10))`,
	`f if s == "\33[\0\01x\101"`:             `func «f» if (s == "\x1b[\x00\x01xA")`,
	`f if w == 0.1f || w == 0x1p-2`:          `func «f» if ((w == 0.10000000149011612f) || (w == 0.25f))`,
	`f iffy`:                                 `func «f» [iffy←iffy]`,
}

func TestParse(t *testing.T) {
	for text, want := range accepted {
		p, err := Parse(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := show(p); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

var expressions = map[string]string{
	`a+b*c-d`:               `((a + (b * c)) - d)`,
	`a|b^c&d==e<f<<g`:       `(a | (b ^ (c & (d == (e < (f << g))))))`,
	`f & 4 && n > k || !x`:  `(((f & 4) && (n > k)) || (!x))`,
	`a ? b : c ? d : e`:     `(a ? b : (c ? d : e))`,
	`a-1e-3-0xe-1`:          `(((a - 0.001f) - 14) - 1)`,
	`- -a*~b % -2`:          `(((-(-a)) * (~b)) % -2)`,
	`a &^ b`:                `(a & (~b))`,
	`a * *p & &q`:           `((a * deref(p)) & addr(q))`,
	`(char *)(p + 1)`:       `cast(char,1,(p + 1))`,
	`(long)-n + (T)*p`:      `(cast(long,0,(-n)) + cast(T,0,deref(p)))`,
	`(a) * b + (c)-1`:       `(((a * b) + c) - 1)`,
	`(a/b)*c`:               `((a / b) * c)`,
	`(a<<b>>c)*d`:           `(((a << b) >> c) * d)`,
	`(1 + (a < b))*c`:       `((1 + (a < b)) * c)`,
	`(u8)+0(%di) - 8(%sp)`:  `(cast(u8,0,load(0,%di)) - load(8,%sp))`,
	`b[:n]:hex`:             `(b[:n]):hex0`,
	`b[a:x]`:                `(b[a:x])`,
	`b[::g:]`:               `(b[::g:])`,
	`b[:$retval:s32]@exit`:  `(b[:$retval:s32])@exit`,
	`c->v[:c->n]->text`:     `(((c.v)[:(c.n)]).text)`,
	`m["k"][0]`:             `((m["k"])[0])`,
	`s.(*main.Sq).H`:        `(assert(*main.Sq,s).H)`,
	`v.(map[string][]int)`:  `assert(map[string][]int,v)`,
	`a + b & 4:x`:           `((a + b) & 4):x0`,
	`!a:u8`:                 `(!a:u8)`,
	`a:u8 + 1`:              `(a:u8 + 1)`,
	`a + (b:u8)`:            `(a + b:u8)`,
	`*a + *b@exit > *c`:     `((deref(a) + deref(b))@exit > deref(c))`,
	`*a < *a@exit`:          `(deref(a) < deref(a)@exit)`,
	`sizeof(*p)/sizeof(T*)`: `(sizeof(deref(p)) / sizeof(T*))`,
	`$pid + $line`:          `($pid + $line)`,
}

func TestExpressions(t *testing.T) {
	for text, want := range expressions {
		p, err := Parse("f(" + text + ") if " + text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if value, cond := showValue(p.Values[0]), showExpr(p.Cond); value != want || cond != want {
			t.Errorf("%s\n got %s\n and %s\nwant %s", text, value, cond, want)
		}
	}
}

func TestErrorsPointAtTheFault(t *testing.T) {
	for _, tt := range []struct{ text, under, message string }{
		{`f(a`, `(`, "never closed"},
		{`f(a b)`, `b`, "expected , or )"},
		{`f(a->)`, `)`, "member's name"},
		{`f(a:strng)`, `strng`, "no such format"},
		{`f($retvl)`, `$retvl`, "did you mean $retval"},
		{`f($arg0)`, `$arg0`, "counted from 1"},
		{`f(*$vars)`, `$vars`, "several values"},
		{`f(x=a, x=b)`, `x=b`, "already a value"},
		{`f if a = 1`, `=`, "write =="},
		{`f if (a > 1 && b >)`, `)`, "to compare with"},
		{`f if (a = 1)`, `=`, "write =="},
		{`f(a +)`, `)`, "expected a value"},
		{`f(a ? b)`, `)`, "expected :"},
		{`f(a[0..n])`, `.`, "with a colon"},
		{`f(a[1:2:3])`, `3`, "no such format"},
		{`f(strlen(s))`, `strlen`, "cannot call"},
		{`f(v.())`, `()`, "expected a type"},
		{`f(1 + $vars)`, `$vars`, "several values"},
		{`f(-9223372036854775809)`, `-9223372036854775809`, "64 bits"},
		{`f if a ~ 3`, `3`, "takes a glob"},
		{`f if a == "x`, `"`, "never closed"},
		{`f if a == 99999999999999999999`, `99999999999999999999`, "64 bits"},
		{`f if a == 089`, `089`, "octal"},
		{`f() when a`, `when a`, "starts with `if`"},
		{`a.c:3%return`, `a.c:3`, "only a function"},
		{`a:b:c`, `a:b:c`, "too many colons"},
		{`lib:`, `lib:`, "after the colon"},
		{`1440`, `1440`, "write 0xOFFSET"},
		{`f+1z`, `1z`, "offset in bytes"},
		{`V<int`, `<`, "never closed"},
		{"f(" + strings.Repeat("*", 100) + "p)", `*`, "too deeply"},
		{"f if " + strings.Repeat("(", 20000), `(`, "too deeply"},
	} {
		_, err := Parse(tt.text)
		e, ok := errors.AsType[*Error](err)
		if !ok {
			t.Errorf("%.40s: got %v, want an *Error", tt.text, err)
		} else if under := e.Text[e.At.Start:e.At.End]; under != tt.under || !strings.Contains(e.Message, tt.message) {
			t.Errorf("%.40s: %q under %q, want %q under %q", tt.text, e.Message, under, tt.message, tt.under)
		}
	}
}

func TestStarInAGoReceiverDoesNotGlob(t *testing.T) {
	p, err := Parse("main.(*Server).*")
	if err != nil {
		t.Fatal(err)
	}
	if l := p.Location; !l.Matches("main.(*Server).Handle") || l.Matches("main.(*HTTPServer).Handle") {
		t.Error("the glob must cover the methods of Server and of no other type")
	}
}

func TestParseList(t *testing.T) {
	const list = "\ufeff# probes\r\n\r\n  a(x)   # why\r\n'b if s == \" #1\"'\rmain::{closure#0}\u00a0\n"
	wide := []byte{}
	for _, unit := range utf16.Encode([]rune(list)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, content := range [][]byte{[]byte(list), wide} {
		probes, err := ParseList("p.txt", content)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, p := range probes {
			got = append(got, p.Text)
		}
		if want := `a(x)|b if s == " #1"|main::{closure#0}`; strings.Join(got, "|") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
	if _, err := ParseList("p.txt", []byte("a\r\n\r\nb(\r\n")); err == nil || !strings.HasPrefix(err.Error(), "p.txt:3:") {
		t.Errorf("got %v, want an error at p.txt:3", err)
	}
}

func FuzzParse(f *testing.F) {
	for text := range accepted {
		f.Add(text)
	}
	for text := range expressions {
		f.Add("f(" + text + ") if " + text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseList("list", []byte(text))
		p, err := Parse(text)
		if e, ok := errors.AsType[*Error](err); ok && (e.At.Start > e.At.End || e.At.End > len(e.Text) || e.Error() == "") {
			t.Fatalf("error at %v lies outside %q", e.At, e.Text)
		}
		if err == nil && !strings.Contains(show(p), p.Location.Name) {
			t.Fatal("a parsed probe cannot be shown")
		}
		if err == nil && p.Cond != nil {
			checkGrouping(t, p)
		}
	})
}

// checkGrouping checks that each part of a condition lies within it, and that
// the text of each operator's operand parses to that operand.
func checkGrouping(t *testing.T, p *Probe) {
	p.Cond.Contains(func(e *Expr) bool {
		if e.Start < p.Cond.Start || e.Start > e.End || e.End > p.Cond.End {
			t.Fatalf("%s lies at %v of %q", showExpr(e), e.Span, p.Text)
		}
		if e.IsComparison() {
			text := p.Text[e.Y.Start:e.Y.End]
			if alone, err := Parse("f if " + text); err != nil || showExpr(alone.Cond) != showExpr(e.Y) {
				t.Fatalf("%q is %s in %q, but not alone: %v", text, showExpr(e.Y), p.Text, err)
			}
		}
		return false
	})
}
