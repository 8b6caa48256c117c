package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"hash/maphash"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/bulk"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// query asks for the variables or the types of one name.
type query struct {
	name  string
	types bool
	all   bool // both kinds, of any name
}

// Globals returns the variables outside functions that have a location or a
// constant value, by their unqualified name. Do not modify the result.
func (d *Data) Globals(name string) []DIE { return d.find(query{name: name}) }

// Types returns the definitions outside functions of the types with an
// unqualified name. Do not modify the result.
func (d *Data) Types(name string) []DIE { return d.find(query{name: name, types: true}) }

// findings are the answers in one unit, and the units that it draws on.
type findings struct {
	dies []DIE
	more []*Unit
}

func (d *Data) find(q query) []DIE {
	if d == nil {
		return nil
	} else if dies, ok := d.searches.Load(q); ok {
		return dies.([]DIE)
	}
	var dies []DIE
	if d.searched.Add(1) <= searchesBeforeIndex {
		dies = d.search(q)
	} else {
		index, wanted := d.globals(), maphash.String(nameSeed, q.name)
		i, _ := slices.BinarySearchFunc(index, wanted, func(g global, hash uint64) int { return cmp.Compare(g.hash, hash) })
		for ; i < len(index) && index[i].hash == wanted; i++ {
			if q.matches(index[i].DIE) {
				dies = append(dies, index[i].DIE)
			}
		}
	}
	d.searches.Store(q, slices.Clip(dies))
	return slices.Clip(dies)
}

// searchesBeforeIndex is about how many searches cost as much as an index.
const searchesBeforeIndex = 3

// global is a variable or a type, with the hash of its name.
type global struct {
	hash uint64
	DIE
}

var nameSeed = maphash.MakeSeed()

func (d *Data) indexGlobals() []global {
	dies := d.search(query{types: true, all: true})
	index := make([]global, len(dies))
	for i, die := range dies {
		index[i] = global{maphash.String(nameSeed, die.Name()), die}
	}
	bulk.Sort(index, func(a, b *global) int { return cmp.Compare(a.hash, b.hash) })
	return index
}

func (d *Data) search(q query) []DIE {
	var all findings
	files := map[*file]bool{}
	for _, f := range eachUnit(d, q.searchUnit) {
		all.dies, all.more = append(all.dies, f.dies...), append(all.more, f.more...)
	}
	if q.types {
		for u := range d.Units() {
			if grow.Add(&files, u.file) {
				all.more = append(all.more, u.file.typeUnits()...)
			}
		}
	}
	seen := map[*Unit]bool{}
	for i := 0; i < len(all.more); i++ {
		if u := all.more[i]; grow.Add(&seen, u) {
			f := q.searchUnit(u.load())
			all.dies, all.more = append(all.dies, f.dies...), append(all.more, f.more...)
		}
	}
	return all.dies
}

func (f *file) typeUnits() (units []*Unit) {
	for u := range f.units() {
		if u.kind == unitType {
			units = append(units, u)
		}
	}
	return units
}

func (q query) searchUnit(u *Unit) (f findings) {
	for w := u.root.walk(); w.next(); {
		if q.matches(w.DIE) {
			f.dies = append(f.dies, w.DIE)
		}
		switch w.Tag() {
		case dwarf.TagImportedUnit:
			if root := w.Attr(dwarf.AttrImport).Ref(); root.Tag() == dwarf.TagPartialUnit {
				f.more = append(f.more, root.u)
			}
		case dwarf.TagNamespace, dwarf.TagModule, dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		default:
			w.skipChildren()
		}
	}
	return f
}

func (q query) matches(d DIE) bool {
	switch d.Tag() {
	case dwarf.TagVariable, dwarf.TagConstant:
		return (d.Has(dwarf.AttrLocation) || d.Has(dwarf.AttrConstValue)) && (q.all || !q.types && d.Name() == q.name)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType, dwarf.TagEnumerationType,
		dwarf.TagTypedef, dwarf.TagBaseType:
		return q.types && !d.Has(dwarf.AttrDeclaration) && !d.Has(dwarf.AttrSignature) && (q.all || d.Name() == q.name)
	}
	return false
}
