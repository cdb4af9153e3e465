package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/blang/semver"
	"github.com/hashicorp/hcl/v2"
	gogen "github.com/pulumi/pulumi/pkg/v3/codegen/go"
	"github.com/pulumi/pulumi/pkg/v3/codegen/hcl2/syntax"
	"github.com/pulumi/pulumi/pkg/v3/codegen/nodejs"
	"github.com/pulumi/pulumi/pkg/v3/codegen/pcl"
	"github.com/pulumi/pulumi/pkg/v3/codegen/python"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
)

type translator struct {
	file     string
	generate func(*pcl.Program) (map[string][]byte, hcl.Diagnostics, error)
}

var translators = map[string]translator{
	"python":     {"__main__.py", python.GenerateProgram},
	"typescript": {"index.ts", nodejs.GenerateProgram},
	"go":         {"main.go", gogen.GenerateProgram},
}

// ownLoader knows our package and Pulumi's built-in one, where Pulumi's own loader would start plugins.
type ownLoader struct{ pkg *schema.Package }

func (loader ownLoader) LoadPackage(name string, _ *semver.Version) (*schema.Package, error) {
	if name == "pulumi" {
		return schema.DefaultPulumiPackage, nil
	}
	if name != loader.pkg.Name {
		return nil, fmt.Errorf("no package %q", name)
	}
	return loader.pkg, nil
}

func (loader ownLoader) LoadPackageV2(_ context.Context, wanted *schema.PackageDescriptor) (*schema.Package, error) {
	return loader.LoadPackage(wanted.Name, wanted.Version)
}

func translatePrograms(schemaPath, folder string) error {
	paths, err := filepath.Glob(filepath.Join(folder, "*.pp"))
	if err != nil {
		return err
	}
	for language, translator := range translators {
		pkg, err := readSchema(schemaPath)
		if err != nil {
			return err
		}
		for _, path := range paths {
			source, err := translate(path, ownLoader{pkg}, translator)
			if err != nil {
				return fmt.Errorf("%s, to %s: %w", filepath.Base(path), language, err)
			}
			if err := os.WriteFile(strings.TrimSuffix(path, "pp")+language, source, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

func translate(path string, loader schema.Loader, to translator) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parser := syntax.NewParser()
	if err := parser.ParseFile(bytes.NewReader(text), filepath.Base(path)); err != nil {
		return nil, err
	}
	if parser.Diagnostics.HasErrors() {
		return nil, parser.Diagnostics
	}
	program, diagnostics, err := pcl.BindProgram(parser.Files, loader, pcl.PreferOutputVersionedInvokes)
	if err != nil {
		return nil, err
	}
	files, more, err := to.generate(program)
	if diagnostics = diagnostics.Extend(more); len(diagnostics) > 0 {
		return nil, diagnostics
	}
	return files[to.file], err
}
