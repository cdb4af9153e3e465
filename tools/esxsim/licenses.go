package main

import (
	"regexp"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const (
	evaluationKey = "00000-00000-00000-00000-00000"
	freeKey       = "FREE0-00000-00000-00000-00000"
	freeEdition   = "esxBasic"
)

var (
	wellFormedKey = regexp.MustCompile(`^[0-9A-Z]{5}(-[0-9A-Z]{5}){4}$`)
	freeMethods   = regexp.MustCompile(`^(Retrieve|ContinueRetrieve|Fetch|Query|Find|Search|Refresh|WaitFor|Current|Log(in|out))` +
		`|License|View$|Filter$|PropertyCollector$`)
)

// licenseManager holds the one licence of a standalone host.
type licenseManager struct{ manager }

func addLicenses(h *host) {
	h.license = decodeLicense(evaluationKey)
	h.registry.Put(&licenseManager{h.manager(esx.ServiceContent.LicenseManager)})
}

func decodeLicense(key string) types.LicenseManagerLicenseInfo {
	license := types.LicenseManagerLicenseInfo{LicenseKey: key, Total: 1, Used: 1, CostUnit: "cpuPackage"}
	switch {
	case key == evaluationKey:
		license.EditionKey, license.Name = "eval", "Evaluation Mode"
	case key == freeKey:
		license.EditionKey, license.Name = freeEdition, "VMware vSphere Hypervisor"
	case wellFormedKey.MatchString(key):
		license.EditionKey, license.Name = "esxEnterprisePlus", "VMware vSphere Enterprise Plus"
	default:
		// The methods declare no fault for it.
		diagnostic := types.KeyAnyValue{Key: "diagnostic", Value: "License is not valid for this product"}
		return types.LicenseManagerLicenseInfo{Properties: []types.KeyAnyValue{diagnostic}}
	}
	return license
}

func (h *host) licenseForbids(method *simulator.Method) bool {
	if freeMethods.MatchString(method.Name) || h.serving.Load().isObserver || h.license.EditionKey != freeEdition {
		return false
	}
	return method.Name != "ExecuteSoap" || !strings.HasSuffix(commandOf(method.Body).Method, ".get")
}

func (m *licenseManager) Get() mo.Reference {
	return &mo.LicenseManager{
		Self:            m.Self,
		SourceAvailable: true,
		LicensedEdition: m.host.license.EditionKey,
		Licenses:        []types.LicenseManagerLicenseInfo{m.host.license},
	}
}

func (m *licenseManager) DecodeLicense(req *types.DecodeLicense) soap.HasFault {
	return answer(types.DecodeLicenseResponse{Returnval: decodeLicense(req.LicenseKey)})
}

func (m *licenseManager) UpdateLicense(req *types.UpdateLicense) soap.HasFault {
	license := decodeLicense(req.LicenseKey)
	if license.EditionKey != "" {
		license.Labels = req.Labels
		m.host.license = license
	}
	return answer(types.UpdateLicenseResponse{Returnval: license})
}

func (m *licenseManager) RemoveLicense(req *types.RemoveLicense) soap.HasFault {
	if req.LicenseKey == m.host.license.LicenseKey {
		m.host.license = decodeLicense(evaluationKey)
	}
	return answer(types.RemoveLicenseResponse{})
}
